"""Parses the text of cells into values. Training and scoring share it, so they cannot disagree.

`column.ColumnParser` is the entry point. It parses one column of a dataset by that column's
`rules.ParseRules`, which training infers and the model stores. For each block it runs, in order:

1. `lists`, which splits cells like `Action|Comedy` into entries;
2. `numbers`, `times` or `categories`, which give each text its value and a canonical spelling.

`labels` parses the label column into targets, `weights` the column of row weights, and `row_times`
the column to split by. `sample` draws the sample from which rules are inferred.
"""

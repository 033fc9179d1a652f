"""What `lookup`, `lookup_fm` and `lookup_ffm` share.

    fields.py         the field layout: which columns of ids and rows of the table each field has
    reference.py      the gather in plain PyTorch, on which the three formulas build
    row_gradients.py  a table's gradient as a list of rows
    operation.py      their checks, and their dense and sparse gradients

An entry is one id of the batch, at row b and column e. A field has one column or several.
"""

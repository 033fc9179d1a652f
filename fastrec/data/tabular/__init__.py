"""Turns tabular data into rows of ids, for PNN, FM, FFM and DeepFM. Start at `prepare`.

It runs one sub-package for each stage. No stage imports another; `prepare` passes their results on.

1. `read`: parses the files, then finds the label and assigns each row to a split.
2. `schema`: infers each column's type, its parse rules and its quantile buckets.
3. `vocabulary`: counts the values in the training rows, and gives the frequent ones an id.
4. `encode`: maps every cell to an id, and writes each split's rows to disk.
5. Batches: the training loop reads those rows through `fastrec.data.rows.iter_buffers`.

The other modules are what the stages share, or return:

- `fields`: the `FeatureEncoding` that the stages build up, and that a saved model holds.
- `labelled`: the result of the read stage.
- `ids`: the id of a value, by bucket or by vocabulary lookup.
- `check`: whether a dataset has the columns that an encoding needs.
- `presets`: the columns of Criteo's and Avazu's logs.
- `encoded`: the result of `prepare`. `report` writes its descriptions and notes.
- `version_1`: the checksum of the data in a checkpoint of format version 1.
"""

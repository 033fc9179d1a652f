"""Turns files, frames and arrays into the batches that `fastrec.train` feeds to a model.

There are two pipelines. Each has one driver, which calls its stages in order:

- `tabular`, driven by `tabular.prepare`: read -> schema -> vocabulary -> encode -> batches.
- `reviews`, driven by `reviews.corpus`: read -> split -> vocabulary -> tokenise -> documents.

The other modules serve their stages:

- `io` reads files, frames and arrays into datasets of text cells.
- `parsing` turns the text of cells into numbers, times, categories and lists.
- `split` assigns rows to training, validation and the test.
- `storage` keeps encoded rows on disk, and `rows` serves them through a shuffle buffer.
- `options` declares what a user may say about the data, and `messages` words errors and notes.
- `synthetic` generates click logs and reviews.
- `utils` has helpers for arrays, strings, threads and temporary files.

Synthetic data trains without pyarrow, smart_open or regex, so the modules on its path import
those libraries only inside the functions that need them.
"""


class DataError(ValueError):
    """The data cannot be used. The message says why, for the person who supplied it."""

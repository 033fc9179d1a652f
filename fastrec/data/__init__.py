"""Turns files, frames and arrays into the batches that `fastrec.train` feeds to a model.

To follow a file to a batch, start at `tabular.prepare`; for reviews, at `reviews.corpus`.

    stage         tabular data            reviews
    read          `io`, `tabular.read`    `io`, `reviews.reader`
    split         `tabular.split`         `reviews.split`
    schema        `tabular.schema`
    vocabulary    `tabular.vocabulary`    `reviews.words`
    encode        `tabular.encode`        `reviews.library`, `reviews.documents`
    batches       `rows`                  `rows`

The other modules serve those stages:

- `parsing` turns the text of cells into numbers, times, categories and lists.
- `split` assigns rows to training, validation and the test.
- `storage` keeps encoded rows on disk.
- `options` declares what a user may say about the data, and `messages` words errors and notes.
- `synthetic` generates click logs and reviews.
- `utils` has helpers for arrays, strings, threads and temporary files.

Synthetic data trains without pyarrow, smart_open or regex, so the modules on its path import
those libraries only inside the functions that need them.
"""


class DataError(ValueError):
    """The data cannot be used. The message says why, for the person who supplied it."""

"""Stage 4, encode: maps every cell to an id by a fixed encoding, and writes the rows to disk.

`encoder` runs these steps, for training and for scoring alike:

1. `layout` measures the lists, and chooses between padded and ragged storage.
2. `entries` turns each block of each column into its fields' ids.
3. `writer` assembles those into rows, and appends each row to its split.

Along the way `overlap` hashes the rows, so that the train/test overlap can be found later.
"""

from fastrec.data.tabular.encode.encoder import encode_dataset, encode_splits
from fastrec.data.tabular.encode.writer import EncodedSplit, StoredRows

__all__ = ["EncodedSplit", "StoredRows", "encode_dataset", "encode_splits"]

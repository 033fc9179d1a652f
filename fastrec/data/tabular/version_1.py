"""The checksum by which a run that format version 1 saved knows its data when it resumes."""

import zlib

import numpy as np
import pyarrow as pa

from fastrec.data.io.cells import Cells, dictionary_encoded
from fastrec.data.io.dataset import Dataset, checksum
from fastrec.data.packed import pack
from fastrec.data.tabular.spelling import as_version_1


def digest(dataset: Dataset) -> int:
    total = 0
    for block, span in enumerate(dataset.spans):
        sums = []
        for key in dataset.keys(block):
            cells = dataset.cells(block, key)
            if cells.weights is None and cells.rows is not None:
                cells = _renumbered(cells.dense(span.stop - span.start))
            elif cells.declared:
                cells = _renumbered(cells)
            rows = None if cells.rows is None else cells.rows.astype(np.int64)
            codes = cells.codes.astype(np.min_scalar_type(len(cells.texts)))
            own = checksum(*pack(as_version_1(cells.texts)), codes, rows, cells.weights)
            sums.append((" ".join(dataset.names[key].split()).casefold(), own))
        total = zlib.crc32(repr(sorted(sums)).encode(), total)
    return total


def _renumbered(cells: Cells) -> Cells:
    """Version 1 numbered the texts in the order in which they first came."""
    used, codes = dictionary_encoded(pa.array(cells.codes))
    return Cells(cells.texts.take(used), codes)

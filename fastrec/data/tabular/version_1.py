"""Computes the data's checksum as format version 1 did, so that its checkpoints can resume."""

import zlib

import numpy as np
import pyarrow as pa

from fastrec.data.io.cells import Cells
from fastrec.data.io.dataset import Dataset
from fastrec.data.parsing.categories import normalise_as_version_1
from fastrec.data.utils.arrays import checksum, to_buffers
from fastrec.data.utils.strings import dictionary_encode


def digest(dataset: Dataset) -> int:
    total = 0
    for block, block_rows in enumerate(dataset.block_rows):
        checksums = []
        for key in dataset.block_keys(block):
            cells = dataset.cells(block, key)
            if cells.weights is None and cells.rows is not None:
                cells = _renumber(cells.to_dense(block_rows.stop - block_rows.start))
            elif cells.declared_type:
                cells = _renumber(cells)
            texts = to_buffers(normalise_as_version_1(cells.texts))
            codes = cells.codes.astype(np.min_scalar_type(len(cells.texts)))
            rows = None if cells.rows is None else cells.rows.astype(np.int64)
            name = " ".join(dataset.names[key].split()).casefold()
            checksums.append((name, checksum(*texts, codes, rows, cells.weights)))
        total = zlib.crc32(repr(sorted(checksums)).encode(), total)
    return total


def _renumber(cells: Cells) -> Cells:
    """Numbers the texts in order of first occurrence, as version 1 did."""
    used, codes = dictionary_encode(pa.array(cells.codes))
    return Cells(cells.texts.take(used), codes)

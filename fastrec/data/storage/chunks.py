"""Plans the reads that load a set of rows from disk."""

from typing import NamedTuple

import numpy as np

from fastrec.data.rows import CHUNK_ROWS


class ReadPlan(NamedTuple):
    ranges: list[range]  # of rows, one for each read; the last may reach past the end of the file
    positions: np.ndarray  # of each wanted row, once the ranges are concatenated


def plan_reads(index: np.ndarray) -> ReadPlan:
    """Covers the rows in `index` with whole chunks, and merges adjacent chunks into one read."""
    chunks, chunk_of_row = np.unique(index // CHUNK_ROWS, return_inverse=True)
    starts_read = np.ones(len(chunks), bool)
    starts_read[1:] = np.diff(chunks) > 1
    ends_read = np.roll(starts_read, -1)
    starts, ends = chunks[starts_read] * CHUNK_ROWS, (chunks[ends_read] + 1) * CHUNK_ROWS
    ranges = list(map(range, starts.tolist(), ends.tolist()))
    return ReadPlan(ranges, chunk_of_row * CHUNK_ROWS + index % CHUNK_ROWS)

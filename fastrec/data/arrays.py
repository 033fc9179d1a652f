"""Small array helpers that need no Arrow."""

import numpy as np


def ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """start, start + 1, ... for each start and its count, joined.

    >>> ranges(np.array([10, 3]), np.array([2, 3]))
    array([10, 11,  3,  4,  5])
    """
    return np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())


def positions_in_row(rows: np.ndarray) -> np.ndarray:
    """Each entry's position among those of its row. `rows` is in rising order.

    >>> positions_in_row(np.array([0, 0, 2, 2, 2]))
    array([0, 1, 0, 1, 2])
    """
    counts = np.bincount(rows)
    return np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]

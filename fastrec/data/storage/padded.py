"""Rows stored as a matrix of ids, in which each field is padded to its longest list."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from fastrec.data.rows import Rows
from fastrec.data.storage.chunks import plan_reads
from fastrec.data.utils.arrays import exclusive_cumsum
from fastrec.data.utils.spill import SpillFile

PADDING_ID = -1  # as `nn.FieldEmbedding` expects


class FieldEntries(NamedTuple):
    """One field's ids in a block of rows, in coordinate form. Every row has at least one entry.

    `rows` and `slots` are None if every row has exactly one.
    """

    ids: np.ndarray
    weights: np.ndarray | None = None
    rows: np.ndarray | None = None
    slots: np.ndarray | None = None  # each entry's position in its row's list


def pad_fields(
    fields: Sequence[FieldEntries], widths: Sequence[int], row_count: int, weighted: bool
) -> list[np.ndarray]:
    """Returns the ids as a matrix `[row_count, Σ widths]`, then the weights if `weighted`."""
    # The matrices are filled transposed, so that each field is written contiguously.
    ids = np.empty((sum(widths), row_count), np.int32)
    weights = np.zeros(ids.shape if weighted else 0, np.float32)
    first_slots = exclusive_cumsum(np.array(widths))
    for field, width, first in zip(fields, widths, first_slots, strict=True):
        if width > 1:
            ids[first : first + width] = PADDING_ID
        index = first if field.slots is None else (first + field.slots, field.rows)
        ids[index] = field.ids
        if weighted:
            weights[index] = field.weights
    matrices = [ids, weights] if weighted else [ids]
    return [np.ascontiguousarray(matrix.T) for matrix in matrices]


class PaddedFileRows:
    """Ids, their weights if `weighted`, and targets, each in a file. `widths` is as in `Rows`."""

    def __init__(self, width: int, weighted: bool, widths: Sequence[int] | None = None) -> None:
        self.width = width
        self.widths = None if widths is None else tuple(widths)
        self._row_count = 0
        input_types = [np.int32, np.float32] if weighted else [np.int32]
        self._row_dtypes: list[np.dtype] = [
            np.dtype((element, (width,))) for element in input_types
        ]
        self._row_dtypes.append(np.dtype(np.float32))  # the target
        self._files = [SpillFile() for _ in self._row_dtypes]

    def __len__(self) -> int:
        return self._row_count

    def append(self, inputs: Sequence[np.ndarray], targets: np.ndarray) -> None:
        """Appends rows. `inputs` is as `pad_fields` returns it."""
        for file, array in zip(self._files, [*inputs, targets], strict=True):
            file.append(array)
        self._row_count += len(targets)

    def take(self, index: np.ndarray) -> Rows:
        """Loads these rows into memory, in this order."""
        plan = plan_reads(index)
        tensors = []
        for file, dtype in zip(self._files, self._row_dtypes, strict=True):
            buffer = np.empty(sum(map(len, plan.ranges)), dtype)
            filled = 0
            for rows in plan.ranges:
                file.read(rows.start * dtype.itemsize, buffer[filled : filled + len(rows)])
                filled += len(rows)
            positions = torch.from_numpy(plan.positions)
            tensors.append(torch.from_numpy(buffer).index_select(0, positions))
        *inputs, targets = tensors
        return Rows(tuple(inputs), targets, widths=self.widths)

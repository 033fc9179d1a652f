"""The last stage: serves encoded rows, through a shuffle buffer, to be cut into batches.

A split's rows (`RowSource`) may be in memory or on disk. `iter_buffers` loads one `RowBuffer` of
them at a time. A batch is a slice of a buffer, which the training loop passes to `call_model`.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from fastrec.data import DataError
from fastrec.data.utils.arrays import ceil_div
from fastrec.data.utils.transfer import to_device

CHUNK_ROWS = 128  # consecutive rows that are read from disk together
MAX_BUFFER_ROWS = 1 << 17  # the most rows in the shuffle buffer
MAX_BUFFER_IDS = 1 << 23  # the most ids in it, which limits wide rows

Forward = Callable[..., Tensor]  # a model, or a function that calls one


class RowBuffer(Protocol):
    """A buffer of rows in memory, whose slices are batches."""

    @property
    def targets(self) -> Tensor: ...

    @property
    def row_weights(self) -> Tensor | None:
        """Each row's weight in the loss and the metrics, or None if all rows count the same."""

    @property
    def splits_batches(self) -> bool:
        """Whether `call_model` may call the model more than once, on parts of the batch."""

    def __len__(self) -> int: ...

    def to(self, device: torch.device) -> "RowBuffer":
        """Moves the targets, and any inputs that need no more work on the host, without waiting."""

    def call_model(self, model: Forward, index: slice, device: torch.device) -> Tensor:
        """Calls the model on the batch `index`, and returns its outputs."""


class RowSource(Protocol):
    """The encoded rows of one split, in memory or on disk."""

    @property
    def width(self) -> int:
        """About how many ids a row has."""

    def __len__(self) -> int: ...

    def take(self, index: np.ndarray) -> RowBuffer:
        """Loads these rows into memory, in this order."""


@dataclass(frozen=True)
class Rows:
    """Encoded rows in memory. They are both a `RowSource` and a `RowBuffer`."""

    inputs: tuple[Tensor, ...]  # the model's arguments, with the rows along dimension 0
    targets: Tensor
    # The fields' widths, where they are not the model's own.
    widths: Sequence[int] | None = dataclasses.field(default=None, kw_only=True)
    row_weights = None
    splits_batches = False

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def width(self) -> int:
        return math.prod(self.inputs[0].shape[1:])

    def batch(self, index: Tensor | slice) -> tuple[Tensor, ...]:
        """Returns the model's arguments for these rows."""
        return tuple(x[index] for x in self.inputs)

    def call_model(self, model: Forward, index: slice, device: torch.device) -> Tensor:
        inputs = to_device(self.batch(index), device)
        return model(*inputs) if self.widths is None else model(*inputs, widths=self.widths)

    def take(self, index: np.ndarray) -> "Rows":
        inputs = tuple(x[index] for x in self.inputs)
        return dataclasses.replace(self, inputs=inputs, targets=self.targets[index])

    def to(self, device: torch.device) -> "Rows":
        *inputs, targets = to_device([*self.inputs, self.targets], device)
        return dataclasses.replace(self, inputs=tuple(inputs), targets=targets)


@dataclass(frozen=True)
class WeightedRows:
    """A `RowSource` whose rows have weights. Their mean is 1, and they are held in memory."""

    rows: RowSource
    row_weights: Tensor

    @property
    def width(self) -> int:
        return self.rows.width

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, index: np.ndarray) -> RowBuffer:
        return _WeightedBuffer(self.rows.take(index), self.row_weights[index])


@dataclass(frozen=True)
class _WeightedBuffer:
    buffer: RowBuffer
    row_weights: Tensor

    @property
    def targets(self) -> Tensor:
        return self.buffer.targets

    @property
    def splits_batches(self) -> bool:
        return self.buffer.splits_batches

    def __len__(self) -> int:
        return len(self.buffer)

    def to(self, device: torch.device) -> RowBuffer:
        [row_weights] = to_device([self.row_weights], device)
        return _WeightedBuffer(self.buffer.to(device), row_weights)

    def call_model(self, model: Forward, index: slice, device: torch.device) -> Tensor:
        return self.buffer.call_model(model, index, device)


def with_weights(rows: RowSource, weights: np.ndarray | None, description: str) -> RowSource:
    """Gives the rows these weights, if there are any. `description` names the rows in an error.

    The weights are divided by their mean, so that their unit does not change what is learned.
    """
    if weights is None or not len(rows):
        return rows
    if not weights.any():
        raise DataError(f"{description}: every weight is 0")
    scaled = (weights / weights.mean(dtype=np.float64)).astype(np.float32)
    return WeightedRows(rows, torch.from_numpy(scaled))


def iter_buffers(
    rows: RowSource, batch_size: int, seed: Sequence[int] | None = None, start: int = 0
) -> Iterator[RowBuffer]:
    """Yields one epoch's rows in buffers, each of which holds a whole number of batches.

    With a `seed` the rows are shuffled, and without one they keep their order. The first `start`
    rows of the epoch are skipped, so that a run can resume in the middle of one.
    """
    count = len(rows)
    if start >= count:
        return
    buffer_rows = max(1, _max_buffer_rows(rows) // batch_size) * batch_size
    shuffle = None if seed is None else _ChunkShuffle(count, seed)
    for first in range(start - start % buffer_rows, count, buffer_rows):
        end = min(count, first + buffer_rows)
        index = np.arange(first, end) if shuffle is None else shuffle.rows_between(first, end)
        already_done = max(0, start - first)
        yield rows.take(index[already_done:])


def iter_masked_buffers(rows: RowSource, chosen: np.ndarray) -> Iterator[RowBuffer]:
    """Yields the rows that the mask `chosen` marks, in order, a buffer at a time."""
    buffer_rows = _max_buffer_rows(rows)
    for first in range(0, len(rows), buffer_rows):
        index = first + np.flatnonzero(chosen[first : first + buffer_rows])
        if len(index):
            yield rows.take(index)


def _max_buffer_rows(rows: RowSource) -> int:
    return min(MAX_BUFFER_ROWS, MAX_BUFFER_IDS // rows.width)


class _ChunkShuffle:
    """A two-level shuffle: of the chunks in the file, and then of the rows in each buffer.

    A buffer thus takes few reads, yet has rows from all over the file. So a file that is sorted,
    even by its label, still gives representative batches.
    """

    def __init__(self, count: int, seed: Sequence[int]) -> None:
        self._count = count
        self._seed = seed
        generator = np.random.default_rng(seed)
        full_chunks = count // CHUNK_ROWS
        # The partial chunk stays last, and a rotation varies which rows it has.
        self._chunk_order = np.append(generator.permutation(full_chunks), full_chunks)
        self._rotation = generator.integers(ceil_div(count, CHUNK_ROWS)) * CHUNK_ROWS

    def rows_between(self, first: int, end: int) -> np.ndarray:
        """Returns the rows of the buffer that holds the epoch's positions `first` to `end`."""
        positions = np.arange(first, end)
        chunks = self._chunk_order[positions // CHUNK_ROWS]
        index = (chunks * CHUNK_ROWS + positions % CHUNK_ROWS + self._rotation) % self._count
        np.random.default_rng([*self._seed, 1, first]).shuffle(index)
        return index

"""Rows to train or test on, in memory or on disk, and the order in which an epoch takes them."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from fastrec.data.scratch import Scratch

STRETCH = 128  # neighbouring rows, which one call reads
WINDOW, WINDOW_ENTRIES = 1 << 17, 1 << 23  # the most rows, and ids, that are in memory at a time


class Window(Protocol):
    """Rows in memory, from which batches are taken."""

    @property
    def targets(self) -> Tensor: ...

    def __len__(self) -> int: ...

    def to(self, device: torch.device) -> "Window": ...

    def run(self, model: nn.Module, index: slice, device: torch.device) -> Tensor:
        """The model's outputs for these rows."""


class AnyRows(Protocol):
    """Rows in memory or on disk."""

    @property
    def width(self) -> int:
        """About how many ids a row has."""

    def __len__(self) -> int: ...

    def take(self, index: np.ndarray) -> Window: ...


@dataclass(frozen=True)
class Rows:
    inputs: tuple[Tensor, ...]  # each with one entry for each row
    targets: Tensor
    # The fields' widths, where they are not the model's own.
    widths: Sequence[int] | None = dataclasses.field(default=None, kw_only=True)

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def width(self) -> int:
        return math.prod(self.inputs[0].shape[1:])

    def batch(self, index: Tensor | slice) -> tuple[Tensor, ...]:
        """A model's arguments for these rows."""
        return tuple(x[index] for x in self.inputs)

    def run(self, model: nn.Module, index: slice, device: torch.device) -> Tensor:
        inputs = [x.to(device) for x in self.batch(index)]
        return model(*inputs) if self.widths is None else model(*inputs, widths=self.widths)

    def take(self, index: np.ndarray) -> "Rows":
        inputs = tuple(x[index] for x in self.inputs)
        return dataclasses.replace(self, inputs=inputs, targets=self.targets[index])

    def to(self, device: torch.device) -> "Rows":
        inputs = tuple(x.to(device) for x in self.inputs)
        return dataclasses.replace(self, inputs=inputs, targets=self.targets.to(device))


class FileRows:
    """Ids, perhaps their values, and targets, on disk. `widths` are as in `Rows`."""

    def __init__(self, width: int, weighted: bool, widths: Sequence[int] | None = None) -> None:
        self.width, self.widths, self.count = width, widths and tuple(widths), 0
        inputs = [np.int32, np.float32] if weighted else [np.int32]
        self._kinds = [*(np.dtype((kind, (width,))) for kind in inputs), np.dtype(np.float32)]
        self._files = [Scratch() for _ in self._kinds]

    def __len__(self) -> int:
        return self.count

    def append(self, arrays: Sequence[np.ndarray]) -> None:
        for file, array in zip(self._files, arrays, strict=True):
            file.append(array)
        self.count += len(arrays[0])

    def take(self, index: np.ndarray) -> Rows:
        runs, places = stretch_runs(index)
        found = []
        for file, kind in zip(self._files, self._kinds, strict=True):
            read, done = np.empty(sum(end - first for first, end in runs) * STRETCH, kind), 0
            for first, end in runs:
                count = (end - first) * STRETCH
                file.read(first * STRETCH * kind.itemsize, read[done : done + count])
                done += count
            found.append(torch.from_numpy(read).index_select(0, torch.from_numpy(places)))
        return Rows(tuple(found[:-1]), found[-1], widths=self.widths)


def stretch_runs(index: np.ndarray) -> tuple[list[tuple[int, int]], np.ndarray]:
    """The unbroken runs of stretches that hold these rows, each as its first stretch and its end;
    and each row's place once the runs are joined."""
    stretches, place = np.unique(index // STRETCH, return_inverse=True)
    firsts = stretches[np.diff(stretches, prepend=-2) > 1]
    lasts = stretches[np.diff(stretches, append=stretches[-1:] + 2) > 1]
    runs = list(zip(firsts.tolist(), (lasts + 1).tolist(), strict=True))
    return runs, place * STRETCH + index % STRETCH


def _window_size(rows: AnyRows) -> int:
    return min(WINDOW, WINDOW_ENTRIES // rows.width)


def chosen_windows(rows: AnyRows, chosen: np.ndarray) -> Iterator[Window]:
    """The rows that the mask `chosen` marks, in order."""
    for first in range(0, len(rows), size := _window_size(rows)):
        if len(index := first + np.flatnonzero(chosen[first : first + size])):
            yield rows.take(index)


def windows(
    rows: AnyRows, batch_size: int, seed: Sequence[int] | None = None, start: int = 0
) -> Iterator[Window]:
    """All rows from place `start` on, a whole number of batches at a time.

    With a `seed` they are shuffled: a window holds stretches from all over the file, and mixes
    their rows. So a file that is sorted, even by its label, still gives fair batches.
    """
    count = len(rows)
    size = max(1, _window_size(rows) // batch_size) * batch_size
    if seed is not None and count:
        generator = np.random.default_rng(seed)
        stretches = np.append(generator.permutation(count // STRETCH), count // STRETCH)
        turn = generator.integers(-(-count // STRETCH)) * STRETCH  # moves the odd rows at the end
    for first in range(start - start % size, count if start < count else 0, size):
        index = np.arange(first, min(count, first + size))
        if seed is not None:
            index = (stretches[index // STRETCH] * STRETCH + index % STRETCH + turn) % count
            np.random.default_rng([*seed, 1, first]).shuffle(index)
        yield rows.take(index[max(0, start - first) :])

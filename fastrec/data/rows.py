"""Rows to train or test on, in memory or on disk, and the order in which an epoch takes them."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fastrec.data.scratch import Scratch

STRETCH = 128  # neighbouring rows, which one call reads
WINDOW, WINDOW_ENTRIES = 1 << 17, 1 << 23  # the most rows, and ids, that are in memory at a time


@dataclass(frozen=True)
class Rows:
    inputs: tuple[Tensor, ...]  # each with one entry for each row
    targets: Tensor

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def width(self) -> int:
        return math.prod(self.inputs[0].shape[1:])

    def batch(self, index: Tensor | slice) -> tuple[Tensor, ...]:
        """A model's arguments for these rows."""
        return tuple(x[index] for x in self.inputs)

    def take(self, index: np.ndarray) -> "Rows":
        inputs = tuple(x[index] for x in self.inputs)
        return dataclasses.replace(self, inputs=inputs, targets=self.targets[index])

    def to(self, device: torch.device) -> "Rows":
        return Rows(tuple(x.to(device) for x in self.inputs), self.targets.to(device))


class FileRows:
    """Ids, perhaps their values, and targets."""

    def __init__(self, width: int, weighted: bool) -> None:
        self.width, self.count = width, 0
        inputs = [np.dtype((kind, (width,))) for kind in (np.int32, np.float32)[: 1 + weighted]]
        self._kinds: list[np.dtype] = [*inputs, np.dtype(np.float32)]
        self._files = [Scratch() for _ in self._kinds]

    def __len__(self) -> int:
        return self.count

    def append(self, arrays: Sequence[np.ndarray]) -> None:
        for file, array in zip(self._files, arrays, strict=True):
            file.append(array)
        self.count += len(arrays[0])

    def take(self, index: np.ndarray) -> Rows:
        stretches, place = np.unique(index // STRETCH, return_inverse=True)
        rows = torch.from_numpy(place * STRETCH + index % STRETCH)
        firsts = np.flatnonzero(np.diff(stretches, prepend=-2) > 1).tolist()  # of unbroken runs
        runs = list(zip(firsts, [*firsts[1:], len(stretches)], strict=True))
        found = []
        for file, kind in zip(self._files, self._kinds, strict=True):
            read = np.empty(len(stretches) * STRETCH, kind)
            for first, end in runs:
                start = int(stretches[first]) * STRETCH * kind.itemsize
                file.read(start, read[first * STRETCH : end * STRETCH])
            found.append(torch.from_numpy(read).index_select(0, rows))
        return Rows(tuple(found[:-1]), found[-1])


AnyRows = Rows | FileRows


def windows(
    rows: AnyRows, batch_size: int, seed: Sequence[int] | None = None, start: int = 0
) -> Iterator[Rows]:
    """All rows from place `start` on, a whole number of batches at a time.

    With a `seed` they are shuffled: a window holds stretches from all over the file, and mixes
    their rows. So a file that is sorted, even by its label, still gives fair batches.
    """
    count = len(rows)
    size = max(1, min(WINDOW, WINDOW_ENTRIES // rows.width) // batch_size) * batch_size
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

"""Rows whose fields are lists of very different lengths.

They are kept as offsets and values, so time and memory follow the number of entries. Only a batch
is padded, and its long rows apart from its short ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from fastrec.data.arrays import ranges
from fastrec.data.rows import STRETCH, stretch_runs
from fastrec.data.scratch import Scratch

UNUSED_SLOT = -1  # as `nn.FieldEmbedding` expects
GROWTH = 4  # from the widths of one group of a batch's rows to those of the next


class FieldEntries(NamedTuple):
    """One field's entries in a block of rows. Without `rows`, there is one for each row."""

    ids: np.ndarray
    weights: np.ndarray | None = None
    rows: np.ndarray | None = None
    slots: np.ndarray | None = None  # each entry's position in its row's list


def padded(
    fields: Sequence[FieldEntries], widths: Sequence[int], count: int, weighted: bool
) -> list[np.ndarray]:
    """Ids `[count, Σ widths]`, and their weights if they are `weighted`."""
    ids = np.empty((sum(widths), count), np.int32)
    weights = np.zeros(ids.shape if weighted else 0, np.float32)
    for field, width, first in zip(fields, widths, np.cumsum(widths) - widths, strict=True):
        if width > 1:
            ids[first : first + width] = UNUSED_SLOT
        places = first if field.slots is None else (first + field.slots, field.rows)
        ids[places] = field.ids
        if weighted:
            weights[places] = field.weights
    return [np.ascontiguousarray(x.T) for x in ([ids, weights] if weighted else [ids])]


@dataclass(frozen=True)
class RaggedRows:
    """Row r has the entries from `offsets[r]` up to `offsets[r + 1]`."""

    entries: np.ndarray  # records of a field, a slot, an id and perhaps a weight
    offsets: np.ndarray
    longest: np.ndarray  # the length of each row's longest list
    targets: Tensor
    widths: np.ndarray  # of each field, the most that any row needs

    def __len__(self) -> int:
        return len(self.targets)

    def to(self, device: torch.device) -> "RaggedRows":
        return self  # batches are padded on the host

    def _entries_of(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        lengths = self.offsets[rows + 1] - self.offsets[rows]
        return self.entries[ranges(self.offsets[rows], lengths)], lengths

    def padded(self, rows: np.ndarray, widths: np.ndarray) -> list[Tensor]:
        """A model's arguments for these rows, with fields of these widths."""
        entries, lengths = self._entries_of(rows)
        starts = np.repeat(np.arange(len(rows)) * widths.sum(), lengths)
        places = starts + (np.cumsum(widths) - widths)[entries["field"]] + entries["slot"]
        inputs = []
        for name in self.entries.dtype.names[2:]:  # type: ignore[index]
            fill = UNUSED_SLOT if name == "id" else 0
            array = np.full((len(rows), widths.sum()), fill, entries.dtype[name])
            array.reshape(-1)[places] = entries[name]
            inputs.append(torch.from_numpy(array))
        return inputs

    def batch(self, index: slice) -> list[Tensor]:
        """A model's arguments for these rows, with every field at its full width."""
        return self.padded(np.arange(*index.indices(len(self))), self.widths)

    def run(self, model: nn.Module, index: slice, device: torch.device) -> Tensor:
        """The model's outputs for these rows."""
        rows, longest = np.arange(*index.indices(len(self))), self.longest[index]
        # Powers of two keep the number of distinct layouts small, and each is cached.
        short = limit = 2 << int(np.median(longest)).bit_length()
        done, groups, outputs = 0, [], []
        while done < longest.max():
            if len(group := np.flatnonzero((longest > done) & (longest <= limit))):
                widths = np.minimum(self.widths, short)
                if limit > short:  # only the fields in which these rows are long are widened
                    entries = self._entries_of(rows[group])[0]
                    long = entries["field"][entries["slot"] >= short]
                    widths[long] = np.minimum(self.widths[long], limit)
                inputs = [x.to(device) for x in self.padded(rows[group], widths)]
                outputs.append(model(*inputs, widths=tuple(widths.tolist())))
                groups.append(group)
            done, limit = limit, limit * GROWTH
        if len(outputs) == 1:
            return outputs[0]
        return torch.cat(outputs)[torch.from_numpy(np.argsort(np.concatenate(groups))).to(device)]


class RaggedFileRows:
    """Such rows on disk."""

    def __init__(self, widths: Sequence[int], weighted: bool) -> None:
        self.widths, self.count, self._entry_count = tuple(widths), 0, 0
        weight = [("weight", np.float32)] if weighted else []
        self._entry = np.dtype([("field", np.int16), ("slot", np.int16), ("id", np.int32), *weight])
        self._row = np.dtype(
            [("start", np.int64), ("length", np.int32), ("longest", np.int32), ("target", "f4")]
        )
        self._entries, self._rows = Scratch(), Scratch()

    def __len__(self) -> int:
        return self.count

    @property
    def width(self) -> int:
        """The mean number of entries in a row."""
        return max(1, self._entry_count // max(1, self.count))

    def append(
        self, fields: Sequence[FieldEntries], chosen: np.ndarray, targets: np.ndarray
    ) -> None:
        """Appends the `chosen` rows of a block."""
        pieces, piece_rows = [], []
        for number, field in enumerate(fields):
            rows = np.arange(len(chosen)) if field.rows is None else field.rows
            kept = np.flatnonzero(chosen[rows])
            piece = np.zeros(len(kept), self._entry)
            piece["field"], piece["id"] = number, field.ids[kept]
            if field.slots is not None:
                piece["slot"] = field.slots[kept]
            if field.weights is not None:
                piece["weight"] = field.weights[kept]
            pieces.append(piece)
            piece_rows.append(rows[kept])
        rows = np.concatenate(piece_rows)
        entries = np.concatenate(pieces)[np.argsort(rows, kind="stable")]
        records = np.zeros(np.count_nonzero(chosen), self._row)
        records["length"] = np.bincount(rows, minlength=len(chosen))[chosen]
        starts = np.cumsum(records["length"], dtype=np.int64) - records["length"]
        records["start"], records["target"] = self._entry_count + starts, targets[chosen]
        records["longest"] = np.maximum.reduceat(entries["slot"], starts) + 1
        self._entries.append(entries)
        self._rows.append(records)
        self.count, self._entry_count = self.count + len(records), self._entry_count + len(entries)

    def take(self, index: np.ndarray) -> RaggedRows:
        runs, places = stretch_runs(index)
        records, entries = [], []
        for first, end in runs:
            own = np.empty(min(end * STRETCH, self.count) - first * STRETCH, self._row)
            records.append(self._rows.read(first * STRETCH * self._row.itemsize, own))
            into = np.empty(own["length"].sum(), self._entry)
            entries.append(self._entries.read(int(own["start"][0]) * self._entry.itemsize, into))
        rows = np.concatenate([np.empty(0, self._row), *records])
        starts = (np.cumsum(rows["length"], dtype=np.int64) - rows["length"])[places]
        rows = rows[places]
        found = np.concatenate([np.empty(0, self._entry), *entries])[ranges(starts, rows["length"])]
        offsets = np.append(0, np.cumsum(rows["length"], dtype=np.int64))
        targets = torch.from_numpy(rows["target"].copy())
        return RaggedRows(found, offsets, rows["longest"], targets, np.array(self.widths))

"""Rows whose fields are lists of very different lengths, stored as CSR offsets and entries.

Time and memory are thus proportional to the number of entries. Only a batch is padded, and its
rows are bucketed by length first, so that one long row does not widen all the others.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from fastrec.data.rows import Forward
from fastrec.data.storage.chunks import plan_reads
from fastrec.data.storage.padded import PADDING_ID, FieldEntries
from fastrec.data.utils.arrays import concat_ranges, exclusive_cumsum
from fastrec.data.utils.spill import SpillFile
from fastrec.data.utils.transfer import to_device

BUCKET_GROWTH = 4  # the ratio of one length bucket's upper limit to the previous one's

_ENTRY = np.dtype([("field", np.int16), ("slot", np.int16), ("id", np.int32)])
_WEIGHTED_ENTRY = np.dtype([*_ENTRY.descr, ("weight", np.float32)])
# A row's first entry, its number of entries, the length of its longest list, and its target.
_ROW = np.dtype(
    [("start", np.int64), ("length", np.int32), ("longest", np.int32), ("target", np.float32)]
)


@dataclass(frozen=True)
class RaggedRows:
    """A buffer of ragged rows in memory. Row r has `entries[offsets[r] : offsets[r + 1]]`."""

    entries: np.ndarray  # records of `_ENTRY` or `_WEIGHTED_ENTRY`
    offsets: np.ndarray
    longest: np.ndarray  # the length of each row's longest list
    targets: Tensor
    widths: np.ndarray  # for each field, its longest list in any row
    row_weights = None
    splits_batches = True

    def __len__(self) -> int:
        return len(self.targets)

    def to(self, device: torch.device) -> "RaggedRows":
        """Moves only the targets, since batches are padded on the host."""
        [targets] = to_device([self.targets], device)
        return replace(self, targets=targets)

    def batch(self, index: slice) -> list[Tensor]:
        """Returns the model's arguments for these rows, with every field at its full width."""
        return self._pad(np.arange(*index.indices(len(self))), self.widths)

    def call_model(self, model: Forward, index: slice, device: torch.device) -> Tensor:
        """Calls the model on each length bucket of a batch, and returns the outputs in order."""
        rows = np.arange(*index.indices(len(self)))
        buckets, outputs = [], []
        for bucket, widths in self._length_buckets(rows):
            inputs = to_device(self._pad(rows[bucket], widths), device)
            outputs.append(model(*inputs, widths=tuple(widths.tolist())))
            buckets.append(bucket)
        if len(outputs) == 1:
            return outputs[0]
        order = torch.from_numpy(np.argsort(np.concatenate(buckets)))
        [original_order] = to_device([order], device)
        return torch.cat(outputs).index_select(0, original_order)

    def _length_buckets(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yields each bucket's positions in `rows`, and the widths to pad its fields to."""
        longest = self.longest[rows]
        # Powers of two keep the number of distinct layouts small, and the model caches each.
        base_width = 2 << int(np.median(longest)).bit_length()
        lower, upper = 0, base_width
        while lower < longest.max():
            bucket = np.flatnonzero((longest > lower) & (longest <= upper))
            if len(bucket):
                widths = np.minimum(self.widths, base_width)
                if upper > base_width:  # only the fields in which these rows are long are widened
                    entries, _ = self._entries_of(rows[bucket])
                    long_fields = entries["field"][entries["slot"] >= base_width]
                    widths[long_fields] = np.minimum(self.widths[long_fields], upper)
                yield bucket, widths
            lower, upper = upper, upper * BUCKET_GROWTH

    def _entries_of(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns these rows' entries, and how many each row has."""
        lengths = self.offsets[rows + 1] - self.offsets[rows]
        return self.entries[concat_ranges(self.offsets[rows], lengths)], lengths

    def _pad(self, rows: np.ndarray, widths: np.ndarray) -> list[Tensor]:
        """Returns the model's arguments for these rows, with fields of these widths."""
        entries, lengths = self._entries_of(rows)
        row_starts = np.repeat(np.arange(len(rows)) * widths.sum(), lengths)
        positions = row_starts + exclusive_cumsum(widths)[entries["field"]] + entries["slot"]

        def scatter(values: np.ndarray, padding: int) -> Tensor:
            matrix = np.full((len(rows), widths.sum()), padding, values.dtype)
            matrix.reshape(-1)[positions] = values
            return torch.from_numpy(matrix)

        inputs = [scatter(entries["id"], PADDING_ID)]
        if entries.dtype == _WEIGHTED_ENTRY:
            inputs.append(scatter(entries["weight"], 0))
        return inputs


class RaggedFileRows:
    """Ragged rows on disk: one file of entries, and one with a record for each row."""

    def __init__(self, widths: Sequence[int], weighted: bool) -> None:
        self.widths = tuple(widths)
        self._entry_dtype = _WEIGHTED_ENTRY if weighted else _ENTRY
        self._row_count = self._entry_count = 0
        self._entry_file, self._row_file = SpillFile(), SpillFile()

    def __len__(self) -> int:
        return self._row_count

    @property
    def width(self) -> int:
        """The mean number of entries in a row."""
        return max(1, self._entry_count // max(1, self._row_count))

    def append(self, fields: Sequence[FieldEntries], mask: np.ndarray, targets: np.ndarray) -> None:
        """Appends the rows of a block that `mask` marks."""
        field_entries, field_rows = [], []
        for number, field in enumerate(fields):
            rows = np.arange(len(mask)) if field.rows is None else field.rows
            kept = np.flatnonzero(mask[rows])
            entries = np.zeros(len(kept), self._entry_dtype)
            entries["field"] = number
            entries["id"] = field.ids[kept]
            if field.slots is not None:
                entries["slot"] = field.slots[kept]
            if field.weights is not None:
                entries["weight"] = field.weights[kept]
            field_entries.append(entries)
            field_rows.append(rows[kept])
        rows = np.concatenate(field_rows)
        entries = np.concatenate(field_entries)[np.argsort(rows, kind="stable")]

        lengths = np.bincount(rows, minlength=len(mask))[mask]
        starts = exclusive_cumsum(lengths)
        records = np.zeros(len(lengths), _ROW)
        records["start"] = self._entry_count + starts
        records["length"] = lengths
        records["longest"] = np.maximum.reduceat(entries["slot"], starts) + 1
        records["target"] = targets[mask]

        self._entry_file.append(entries)
        self._row_file.append(records)
        self._entry_count += len(entries)
        self._row_count += len(records)

    def take(self, index: np.ndarray) -> RaggedRows:
        """Loads these rows into memory, in this order."""
        plan = plan_reads(index)
        read_records, read_entries = [np.empty(0, _ROW)], [np.empty(0, self._entry_dtype)]
        for rows in plan.ranges:
            records = np.empty(min(rows.stop, self._row_count) - rows.start, _ROW)
            read_records.append(self._row_file.read(rows.start * _ROW.itemsize, records))
            entries = np.empty(records["length"].sum(), self._entry_dtype)
            offset = int(records["start"][0]) * self._entry_dtype.itemsize
            read_entries.append(self._entry_file.read(offset, entries))
        records = np.concatenate(read_records)
        starts = exclusive_cumsum(records["length"])[plan.positions]
        records = records[plan.positions]
        return RaggedRows(
            entries=np.concatenate(read_entries)[concat_ranges(starts, records["length"])],
            offsets=np.append(0, np.cumsum(records["length"], dtype=np.int64)),
            longest=records["longest"],
            targets=torch.from_numpy(records["target"].copy()),
            widths=np.array(self.widths),
        )

"""Assembles the fields' entries into rows, and appends each row to its split on disk."""

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastrec.data.storage.padded import FieldEntries, PaddedFileRows, pad_fields
from fastrec.data.storage.ragged import RaggedFileRows
from fastrec.data.tabular.encode.entries import Entries
from fastrec.data.tabular.encode.layout import RowLayout
from fastrec.data.tabular.encode.overlap import RowHashes
from fastrec.data.tabular.fields import MISSING_ID, FeatureEncoding
from fastrec.data.utils.arrays import positions_in_row

StoredRows = PaddedFileRows | RaggedFileRows


class EncodedBlock(NamedTuple):
    row_count: int
    entries: list[Entries]  # for each of the encoding's fields
    row_hashes: np.ndarray | None


@dataclass(frozen=True)
class EncodedSplit:
    """One split's rows, with what is needed to report on them."""

    rows: StoredRows
    hashes: RowHashes
    lookup_counts: np.ndarray  # by field, how many values were looked up in its vocabulary
    oov_counts: np.ndarray  # by field, how many of those were not found


class SplitWriter:
    """Appends encoded blocks to `splits`."""

    def __init__(self, encoding: FeatureEncoding, layout: RowLayout, split_count: int) -> None:
        self._encoding, self._layout = encoding, layout
        self.splits = [self._new_split() for _ in range(split_count)]

    def append(self, block: EncodedBlock, targets: np.ndarray, row_splits: np.ndarray) -> None:
        """Appends row r of the block to `splits[row_splits[r]]`."""
        self._count_oov(block, row_splits)
        fields = self._model_fields(block)
        matrices = []
        if not self._layout.is_ragged:
            widths, is_weighted = self._layout.widths, self._encoding.is_weighted
            matrices = pad_fields(fields, widths, block.row_count, is_weighted)
        for number, split in enumerate(self.splits):
            mask = row_splits == number
            rows = np.flatnonzero(mask)
            if not len(rows):
                continue
            if isinstance(split.rows, RaggedFileRows):
                split.rows.append(fields, mask, targets)
            else:
                split.rows.append([x.take(rows, axis=0) for x in matrices], targets.take(rows))
            if block.row_hashes is not None:
                split.hashes.append(block.row_hashes.take(rows), targets.take(rows))

    def _new_split(self) -> EncodedSplit:
        encoding, widths = self._encoding, self._layout.widths
        rows: StoredRows
        if self._layout.is_ragged:
            rows = RaggedFileRows(widths, encoding.is_weighted)
        else:
            other_widths = None if widths == encoding.widths else widths
            rows = PaddedFileRows(sum(widths), encoding.is_weighted, other_widths)
        lookup_counts, oov_counts = np.zeros((2, len(encoding.fields)), np.int64)
        return EncodedSplit(rows, RowHashes(), lookup_counts, oov_counts)

    def _count_oov(self, block: EncodedBlock, row_splits: np.ndarray) -> None:
        split_count = len(self.splits)
        rows_per_split = [int(np.count_nonzero(row_splits == n)) for n in range(split_count)]
        for field, entries in enumerate(block.entries):
            if entries.oov_rows is None:  # it has no vocabulary
                continue
            lookups = rows_per_split
            if entries.rows is not None:
                lookups = np.bincount(row_splits[entries.rows], minlength=split_count).tolist()
            misses = np.bincount(row_splits[entries.oov_rows], minlength=split_count)
            for number, split in enumerate(self.splits):
                split.lookup_counts[field] += lookups[number]
                split.oov_counts[field] += misses[number]

    def _model_fields(self, block: EncodedBlock) -> list[FieldEntries]:
        """Returns the entries of each of the model's fields. The pooled fields become one."""
        fields, pooled, pooled_size = [], [], 0
        for field, entries in zip(self._encoding.fields, block.entries, strict=True):
            if field.skips_missing:
                entries = entries.take(np.flatnonzero(entries.ids != MISSING_ID))
            if field.pooled:
                pooled.append(dataclasses.replace(entries, ids=entries.ids + pooled_size))
                pooled_size += field.size
            else:
                fields.append(_merge_entries([entries], block.row_count))
        if pooled:
            fields.append(_merge_entries(pooled, block.row_count))
        return fields


def _merge_entries(parts: list[Entries], row_count: int) -> FieldEntries:
    """Merges entries into one field, sorted by row. A row without any gets the missing id."""
    if parts[0].rows is None:
        return FieldEntries(parts[0].ids)
    rows = np.concatenate([part.rows for part in parts if part.rows is not None])
    ids = np.concatenate([part.ids for part in parts])
    weights = None
    if parts[0].weights is not None:
        weights = np.concatenate([part.weights for part in parts if part.weights is not None])
    lengths = np.bincount(rows, minlength=row_count)
    if len(parts) == 1 and (lengths == 1).all():
        return FieldEntries(ids, weights)
    empty_rows = np.flatnonzero(lengths == 0)
    rows = np.append(rows, empty_rows)
    order = np.argsort(rows, kind="stable")
    rows = rows[order]
    ids = np.append(ids, np.full(len(empty_rows), MISSING_ID, np.int32))[order]
    if weights is not None:
        weights = np.append(weights, np.zeros(len(empty_rows), np.float32))[order]
    return FieldEntries(ids, weights, rows, positions_in_row(rows))

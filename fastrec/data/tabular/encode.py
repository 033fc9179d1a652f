"""A dataset to rows of ids on disk, by an encoding that is already fixed."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fastrec.data import DataError
from fastrec.data.arrays import positions_in_row
from fastrec.data.io.dataset import Dataset
from fastrec.data.ragged import FieldEntries, RaggedFileRows, padded
from fastrec.data.rows import FileRows
from fastrec.data.tabular import repeats
from fastrec.data.tabular.entries import Entries, by_column, column_entries, scaled
from fastrec.data.tabular.fields import EMPTY, Encoding, Field
from fastrec.data.tabular.values import ColumnReader
from fastrec.data.threads import in_threads, prefetched

HIGH_UNSEEN_SHARE = 0.2
MOST_ENTRIES = 4096  # in the lists of one row
# Rows are stored padded to the widest, which is quicker to read, while that adds little to them.
PADDING_FACTOR, PADDING_SLOTS = 2, 16

StoredRows = FileRows | RaggedFileRows


@dataclass(frozen=True)
class Shape:
    widths: list[int]  # for each of the model's fields, the most entries that a row has
    mean_entries: float  # of a row, over all fields


class Part:
    """Encoded rows, with a count of each field's unseen values, and perhaps the rows' hashes."""

    def __init__(self, encoding: Encoding, shape: Shape) -> None:
        self.widths, self.is_weighted = shape.widths, encoding.is_weighted
        self.rows: StoredRows
        if sum(shape.widths) > PADDING_FACTOR * shape.mean_entries + PADDING_SLOTS:
            self.rows = RaggedFileRows(shape.widths, encoding.is_weighted)
        else:
            widths = None if shape.widths == encoding.widths else shape.widths
            self.rows = FileRows(sum(shape.widths), encoding.is_weighted, widths)
        self.hashes = repeats.RowHashes()
        self.entries, self.unseen = np.zeros((2, len(encoding.fields)), np.int64)

    def unseen_shares(self, encoding: Encoding) -> dict[str, float]:
        """By column, the share of its values that the model does not know, if that is high.

        New counts are to be expected, and have their buckets. So a column of whole numbers is
        left out unless it has far more of them than the training rows would suggest.
        """
        shares = {}
        for field, entries, unseen in zip(encoding.fields, self.entries, self.unseen, strict=True):
            known = field.vocabulary
            share = float(unseen / max(1, entries))
            if share < HIGH_UNSEEN_SHARE:
                continue
            expected = known.share(known.counts <= 2) if field.kind == "discrete" else 0
            if share >= expected + HIGH_UNSEEN_SHARE:
                shares[field.column] = share
        return shares


def check_columns(dataset: Dataset, encoding: Encoding) -> None:
    """Refuses a dataset that lacks what the model needs."""
    if (found := dataset.source.format) != encoding.source_format:
        raise DataError(
            f"{dataset.name} is a {found} file, but the model needs a {encoding.source_format}"
        )
    width, expected = dataset.source.matrix_width, encoding.matrix_width
    if width and expected and width != expected:
        raise DataError(f"{dataset.name} has {width:,} columns, but the model needs {expected:,}")
    if dataset.is_sparse:
        known = {
            encoding.label.column,
            *encoding.empty_columns,
            *(x.column for x in encoding.fields),
        }
        if extra := sorted(dataset.names.keys() - known):
            note = f"not used, as the model lacks them: {', '.join(extra)[:400]}"
            dataset.source.notes.append(f"{dataset.name}: {note}")
        return
    # A column that is mostly empty, or a member of an object, may well be absent from some rows.
    needed = [x.column for x in encoding.fields if not (x.pooled or x.dormant)]
    missing = [key for key in dict.fromkeys(needed) if not dataset.has(key)]
    if missing or not any(dataset.has(x.column) for x in encoding.fields):
        names = ", ".join(missing or [x.column for x in encoding.fields])[:400]
        raise DataError(f"{dataset.name} lacks the column(s) {names}. {dataset.listing()}")


def measure(datasets: Sequence[Dataset], fields: Sequence[Field], least: Sequence[int]) -> Shape:
    """The shape of these datasets' rows, with fields of at `least` these widths, if given."""
    own = [field for field in fields if not field.pooled]
    groups = [[field] for field in own] + ([fields[len(own) :]] if len(own) < len(fields) else [])
    widths, entries = list(least or [1] * len(groups)), 0
    for dataset in datasets:
        totals = np.zeros(len(dataset), np.int32)
        for number, group in enumerate(groups):
            if group[0].is_list or group[0].pooled:
                lengths = _lengths(dataset, group)
                widths[number] = max(widths[number], int(lengths.max(initial=1)))
                totals += lengths
        for block, span in enumerate(dataset.spans):
            for row in np.flatnonzero(totals[span] > MOST_ENTRIES):
                problem = f"has {totals[span][row]:,} entries; the most is {MOST_ENTRIES:,}"
                raise dataset.error(block, row, problem)
        entries += int(totals.sum(dtype=np.int64))
    rows = max(1, sum(map(len, datasets)))
    singles = sum(not (group[0].is_list or group[0].pooled) for group in groups)
    return Shape(widths, max(len(groups), singles + entries / rows))


def _lengths(dataset: Dataset, fields: Sequence[Field]) -> np.ndarray:
    """The most entries that each row can have in these fields."""
    lengths = np.zeros(len(dataset), np.int32)
    for field in (field for field in fields if not field.dormant):
        blocks = ColumnReader(dataset, field.column, field.reading).blocks()
        for span, cells in zip(dataset.spans, blocks, strict=True):
            rows = cells.entry_rows()
            rows = rows[cells.filled()] if field.skips_empty_values else rows
            np.add.at(lengths[span], rows if field.is_list else np.unique(rows), np.int32(1))
    return lengths


def encode(
    dataset: Dataset,
    encoding: Encoding,
    into: Sequence[Part],
    parts: np.ndarray | None = None,
    targets: np.ndarray | None = None,
    with_hashes: bool = True,
) -> None:
    """Appends row r to `into[parts[r]]`, or to the only part. Without `targets`, they are zeros."""
    blocks = prefetched(_block_entries(dataset, encoding, with_hashes))
    for span, (entries, features) in zip(dataset.spans, blocks, strict=True):
        count = span.stop - span.start
        own_parts = np.zeros(count, np.uint8) if parts is None else parts[span]
        own_targets = np.zeros(count, np.float32) if targets is None else targets[span]
        _count_unseen(entries, own_parts, into)
        by_field = list(_model_entries(encoding, entries, count))
        is_ragged = isinstance(into[0].rows, RaggedFileRows)
        inputs = [] if is_ragged else padded(by_field, into[0].widths, count, encoding.is_weighted)
        for number, part in enumerate(into):
            rows = np.flatnonzero(chosen := own_parts == number)
            if isinstance(part.rows, RaggedFileRows):
                part.rows.append(by_field, chosen, own_targets)
            else:
                part.rows.append([x.take(rows, 0) for x in (*inputs, own_targets)])
            if with_hashes:
                part.hashes.append(features.take(rows), own_targets.take(rows))


def _block_entries(
    dataset: Dataset, encoding: Encoding, with_hashes: bool
) -> Iterator[tuple[list[Entries], np.ndarray]]:
    """For each block, the entries of every field, and the hash of each row's features."""
    groups = by_column(encoding.fields)
    columns = [column_entries(dataset, fields) for fields in groups]

    def next_block(number: int) -> tuple[list[Entries], tuple | None]:
        values, entries = next(columns[number])
        hashes = repeats.cell_hashes(groups[number][0], values) if with_hashes else None
        return list(map(scaled, groups[number], entries)), hashes

    for span in dataset.spans:
        found = in_threads(
            next_block, range(len(groups)), dataset.mean_entries // len(dataset.spans)
        )
        features = _row_hashes([hashes for _, hashes in found if hashes], span.stop - span.start)
        yield [own for entries, _ in found for own in entries], features


def _row_hashes(terms: list[tuple[np.ndarray, np.ndarray | None]], count: int) -> np.ndarray:
    hashes = np.zeros(count, np.uint64)
    for own, rows in terms:
        if rows is None:
            hashes += own
        else:
            np.add.at(hashes, rows, own)
    return hashes


def _count_unseen(entries: list[Entries], parts: np.ndarray, into: Sequence[Part]) -> None:
    rows_in_parts = np.array([np.count_nonzero(parts == number) for number in range(len(into))])
    for number, own in enumerate(entries):
        if own.unseen_rows is not None:
            totals = rows_in_parts
            if own.rows is not None:
                totals = np.bincount(parts[own.rows], minlength=len(into))
            unseen = np.bincount(parts[own.unseen_rows], minlength=len(into))
            for part, total, count in zip(into, totals, unseen, strict=True):
                part.entries[number] += total
                part.unseen[number] += count


def _model_entries(
    encoding: Encoding, entries: list[Entries], count: int
) -> Iterator[FieldEntries]:
    """The entries of each of the model's fields. A row without any gets the empty id."""
    pooled, offset = [], 0
    for field, own in zip(encoding.fields, entries, strict=True):
        if field.skips_empty_values:
            own = own.select(np.flatnonzero(own.ids != EMPTY))
        if field.pooled:
            pooled.append(dataclasses.replace(own, ids=own.ids + offset))
            offset += field.size
        else:
            yield _with_empty_rows([own], count)
    if pooled:
        yield _with_empty_rows(pooled, count)


def _with_empty_rows(pieces: list[Entries], count: int) -> FieldEntries:
    if pieces[0].rows is None:
        return FieldEntries(pieces[0].ids)
    rows = np.concatenate([own.rows for own in pieces])
    ids = np.concatenate([own.ids for own in pieces])
    weighted = pieces[0].weights is not None
    weights = np.concatenate([own.weights for own in pieces]) if weighted else None
    lengths = np.bincount(rows, minlength=count)
    if len(pieces) == 1 and (lengths == 1).all():
        return FieldEntries(ids, weights)
    empty = np.flatnonzero(lengths == 0)
    order = np.argsort(rows := np.append(rows, empty), kind="stable")
    ids = np.append(ids, np.full(len(empty), EMPTY, np.int32))[order]
    if weights is not None:
        weights = np.append(weights, np.zeros(len(empty), np.float32))[order]
    return FieldEntries(ids, weights, rows[order], positions_in_row(rows[order]))

"""From a user's data to rows that a model can train on, or score."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastrec.data import DataError, columns, encode, numbers, vocabulary
from fastrec.data.cells import plain
from fastrec.data.clicks import ClickData
from fastrec.data.fields import Encoding, Field
from fastrec.data.options import Columns, Split
from fastrec.data.rows import FileRows
from fastrec.data.sources import Source, columns_of, in_threads
from fastrec.data.split import LEAST_VALIDATED, TRAINING, Times, assign, settled
from fastrec.data.table import Table

VALIDATION_SHARE, TEST_SHARE = 0.1, 0.2


def read_table(
    data: Any, label: str | None, encoding: Encoding | None = None, like: Table | None = None
) -> Table:
    """`data` may also be a pair of rows and their labels."""
    own = [] if label is None else [plain(label)]
    expected = [encoding.label, *(f.column for f in encoding.fields)] if encoding else []
    if isinstance(data, tuple) and len(data) == 2:
        rows, labels = data
        if hasattr(labels, "columns"):  # as frame[["label"]] gives
            labels = np.asarray(labels)
        data = {**dict(columns_of(rows)), (own or expected or ["label"])[0]: labels}
    names = dict.fromkeys(own + expected or columns.LABELS)
    cuts = like.source.cuts if like else encoding.cuts if encoding else None
    table = Table(Source(data, names, cuts=cuts))
    if not len(table):
        raise DataError(f"{table.name} has no rows")
    return table


def read_tables(
    parts: Sequence[Any], label: str | None, encoding: Encoding | None
) -> list[Table | None]:
    """The data to split, and any that is given for validation and the test."""
    table = read_table(parts[0], label, encoding)
    return [
        table,
        *(None if x is None else read_table(x, label, encoding, table) for x in parts[1:]),
    ]


def read_times(table: Table, name: str | None) -> Times | None:
    if name is None:
        return None
    key, expected = table.find(name, "--time"), "a number, or a date like 2024-01-31 09:30"
    return lambda: (times[codes] for times, codes in table.parsed(key, numbers.times, expected))


def notes_of(*tables: Table) -> list[str]:
    return [f"{table.name}: {note}" for table in tables for note in table.source.notes]


def rows_to_score(
    table: Table, encoding: Encoding, label: str | None
) -> tuple[FileRows, list[int]]:
    """With the widths of their fields."""
    encode.check_columns(table, encoding)
    widths = encode.find_widths([table], encoding)
    rows = encode.new_rows(encoding, widths)
    encode.encode(table, encoding, widths, [rows], label=label and table.find(label, "the label"))
    return rows, widths


def prepare(
    tables: Sequence[Table | None],
    options: Columns,
    split: Split,
    seed: int,
    *,
    known: Encoding | None = None,
    online: bool = False,
    learn: bool = True,
) -> ClickData:
    """Splits the first table, and encodes it by its training rows, which add to what is `known`.

    Without `learn`, they have been added already. `online` data keeps no rows for a test.
    """
    table, validation, test = tables
    assert table
    named = known.label if known and options.label is None else options.label
    label = columns.find_label(table, named)
    split = settled(
        split,
        "end" if columns.layout(table) else "random",
        (VALIDATION_SHARE, 0 if online else TEST_SHARE),
        (validation is not None, test is not None),
        few=online and len(table) < LEAST_VALIDATED,
    )
    parts = assign(len(table), split, seed, read_times(table, split.time))
    training, time = parts == TRAINING, split.time and plain(split.time)
    if not training.any():
        raise DataError(f"{table.name}: the split leaves no rows to train on")
    encoding = known or _begin(table, options, label, time, training)
    encode.check_columns(table, encoding)
    before: list[np.ndarray] = []
    if learn:
        encoding, before = _learn(table, encoding, training, options.min_count)
    others = {part: other for part, other in enumerate(tables) if part and other}
    for other in others.values():
        encode.check_columns(other, encoding)
        if other.digest == table.digest:
            other.source.notes.append("these are the training rows, so scores on them are too good")
    widths = encode.find_widths([table, *others.values()], encoding)
    rows = [encode.new_rows(encoding, widths) for _ in range(3)]
    encode.encode(table, encoding, widths, rows, parts, label)
    for part, other in others.items():
        encode.encode(other, encoding, widths, [rows[part]], label=other.find(label, "the label"))
    why = "" if named is not None else " (chosen by its name; --label names another)"
    treated = {label: f"the label: {encoding.task}{why}"}
    for field in encoding.fields:
        earlier = f"{treated[field.column]} and " if field.column in treated else ""
        treated[field.column] = earlier + field.describe()
    for name in table.names:
        treated.setdefault(name, "the time to split by" if name == time else "ignored")
    shown = {table.names.get(name, name): how for name, how in treated.items()}
    notes = notes_of(table, *others.values())
    return ClickData(table.name, encoding, widths, rows[0], rows[1], rows[2], shown, notes, before)


def _begin(
    table: Table, options: Columns, label: str, time: str | None, training: np.ndarray
) -> Encoding:
    task, sums = options.task or columns.find_task(table, label), np.zeros(3)
    for span, labels in zip(table.spans, columns.read_labels(table, label, task), strict=True):
        own = labels[training[span]].astype(np.float64)
        sums += len(own), own.sum(), np.square(own).sum()
    mean, square = (sums[1:] / sums[0]).tolist()
    if task == "clicks" and mean in (0, 1):
        raise DataError(
            f"{table.name}: {'all' if mean else 'none'} of the {sums[0]:,.0f} training rows are "
            "clicks; give more rows, not sorted by label"
        )
    fields = columns.choose_fields(table, options, label, time, training)
    spread = max(square - mean**2, 0) ** 0.5 or 1.0
    # Rounded, so that they do not depend on the order of the sum, and so on the file's format.
    mean, spread = (float(np.float32(x)) for x in (mean, spread))
    return Encoding(label, task, fields, mean, spread, table.source.cuts)


def _learn(
    table: Table, encoding: Encoding, training: np.ndarray, min_count: int
) -> tuple[Encoding, list[np.ndarray]]:
    def learn(field: Field) -> tuple[Field, np.ndarray]:
        if field.kind != "categorical" and not field.wide:
            return field, np.zeros(0, np.int32)
        blocks = ((cells, training[span]) for span, cells in encode.entries(table, field))
        known, before = vocabulary.learn(field.known, blocks, min_count)
        return dataclasses.replace(field, known=known), before

    fields, before = map(list, zip(*in_threads(learn, encoding.fields), strict=True))
    return dataclasses.replace(encoding, fields=fields), before

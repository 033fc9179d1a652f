"""A table's cells to ids on disk, by an encoding that is already fixed."""

from collections.abc import Iterator, Sequence

import numpy as np

from fastrec.data import DataError, numbers
from fastrec.data.cells import Cells
from fastrec.data.columns import number_reader, read_labels
from fastrec.data.fields import CYCLES, EMPTY, FIRST_VALUE, Encoding, Field
from fastrec.data.rows import FileRows
from fastrec.data.sources import in_threads
from fastrec.data.table import Table
from fastrec.data.vocabulary import look_up

MOST_ENTRIES = 4096  # of a row, with each field as wide as it ever is

_Ids = tuple[np.ndarray, Cells | None]  # of each entry; for a wide field, with the entries


def entries(table: Table, field: Field) -> Iterator[tuple[slice, Cells]]:
    for span, cells in table.cells(field.column):
        yield span, cells.listed() if field.kind == "multi" else cells


def check_columns(table: Table, encoding: Encoding) -> None:
    """That the table has what the model needs. What it has besides is noted."""
    needed = dict.fromkeys(field.column for field in encoding.fields)
    if table.sparse != (encoding.fields[0].kind == "entries") or (
        table.sparse and (table.source.form == "libfm") != (encoding.cuts is not None)
    ):
        form = "libffm" if encoding.cuts is None else "libfm"
        form = form if encoding.fields[0].kind == "entries" else "table"
        raise DataError(f"{table.name} is a {table.source.form} file, but the model needs a {form}")
    if not table.sparse and (missing := [name for name in needed if name not in table.names]):
        raise DataError(
            f"{table.name} lacks the column(s) {', '.join(missing)[:400]}. {table.listing()}"
        )
    if table.sparse and (extra := sorted(table.names.keys() - {*needed, encoding.label})):
        table.source.notes.append(f"not used, as the model lacks them: {', '.join(extra)[:400]}")


def find_widths(tables: Sequence[Table], encoding: Encoding) -> list[int]:
    """The most entries that each field has in any row."""

    def width(field: Field) -> int:
        most = 1
        for table in tables if field.wide else ():
            for block, (_, cells) in enumerate(entries(table, field)):
                counts = np.bincount(cells.rows, minlength=1)  # type: ignore[arg-type]
                if (most := max(most, int(counts.max()))) > MOST_ENTRIES:
                    problem = (
                        f"has {most:,} entries in {field.column}; the most is {MOST_ENTRIES:,}"
                    )
                    raise table.error(block, int(counts.argmax()), problem)
        return most

    widths = in_threads(width, encoding.fields)
    if sum(widths) > MOST_ENTRIES:
        raise DataError(
            f"{tables[0].name}: the fields' longest cells add up to {sum(widths):,} entries; "
            f"the most is {MOST_ENTRIES:,}"
        )
    return widths


def new_rows(encoding: Encoding, widths: list[int]) -> FileRows:
    return FileRows(sum(widths), any(field.wide for field in encoding.fields))


def encode(
    table: Table,
    encoding: Encoding,
    widths: list[int],
    into: Sequence[FileRows],
    parts: np.ndarray | None = None,
    label: str | None = None,
) -> None:
    """Appends row r to `into[parts[r]]`. Without a `label`, the targets are zeros."""
    columns = [_ids(table, field) for field in encoding.fields]
    labels = read_labels(table, label, encoding.task) if label else None
    starts, weighted = np.cumsum([0, *widths]), any(field.wide for field in encoding.fields)
    for span in table.spans:
        count = span.stop - span.start
        targets = next(labels) if labels else np.zeros(count, np.float32)
        ids = np.empty((sum(widths), count), np.int32)
        values = np.ones(ids.shape if weighted else (0, 0), np.float32)

        def fill(field: int, ids: np.ndarray = ids, values: np.ndarray = values) -> None:
            own = slice(starts[field], starts[field + 1])
            _place(*next(columns[field]), ids[own], values[own])

        in_threads(fill, range(len(columns)))
        arrays = [np.ascontiguousarray(x.T) for x in (ids, values)[: 1 + weighted]] + [targets]
        for part, rows in enumerate(into):
            chosen = np.arange(count) if parts is None else np.flatnonzero(parts[span] == part)
            rows.append([array.take(chosen, 0) for array in arrays])


def _place(found: np.ndarray, cells: Cells | None, ids: np.ndarray, values: np.ndarray) -> None:
    if cells is None or cells.rows is None:
        ids[0] = found
        return
    ids[:], values[:] = (-1 if len(ids) > 1 else EMPTY), 0
    slots = np.arange(len(found)) - np.searchsorted(cells.rows, cells.rows)
    ids[slots, cells.rows], values[slots, cells.rows] = found, cells.weights


def _ids(table: Table, field: Field) -> Iterator[_Ids]:
    if field.kind == "numeric":
        for values, codes in table.parsed(field.column, *number_reader(table)):
            ids = np.where(
                np.isnan(values), EMPTY, FIRST_VALUE + np.searchsorted(field.edges, values)
            )
            yield ids.astype(np.int32).take(codes), None
    elif field.kind in CYCLES:
        for hours, codes in table.parsed(field.column, numbers.avazu_hours, "a time as YYMMDDHH"):
            steps = np.nan_to_num(hours if field.kind == "hour of day" else hours // 24)
            yield (FIRST_VALUE + steps % CYCLES[field.kind]).astype(np.int32).take(codes), None
    else:
        for cells, ids in look_up(field.known, (cells for _, cells in entries(table, field))):
            yield ids.take(cells.codes), cells

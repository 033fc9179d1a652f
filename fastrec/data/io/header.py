"""Where a delimited file's rows start, what separates their cells, and what its columns are."""

import re
import statistics
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from fastrec.data import DataError
from fastrec.data.io.cells import column_key
from fastrec.data.io.delimited import NUMBER, UNIT_SEPARATOR, split_line
from fastrec.data.io.text import Text
from fastrec.data.messages import option, plural

SEPARATORS = (",", "\t", ";", "|", "::")
CRITEO_COUNTS = [f"I{i}" for i in range(1, 14)]
CRITEO_CATEGORIES = [f"C{i}" for i in range(1, 27)]
CRITEO = ["label", *CRITEO_COUNTS, *CRITEO_CATEGORIES]

Rows = list[list[str]]


@dataclass(frozen=True)
class Header:
    separator: str
    names: list[str]
    titles: int  # lines above the table
    written: bool = True  # whether a line of the file has the names


def find_header(
    text: Text,
    expected: Collection[str],
    given: Sequence[str] | None,
    remembered: Sequence[Sequence[str]],
) -> Header:
    """The header is the first line that has an `expected` column and is not a row of data.

    A file without one has the `given` names, or else the `remembered` ones that fit its width.
    """
    separators = [x for x in SEPARATORS if any(x in line for line in text.head)] or [" "]
    tables = {x: [split_line(line, x) for line in text.head] for x in separators}
    tables[UNIT_SEPARATOR] = [split_line(line, UNIT_SEPARATOR) for line in text.head]  # one column
    if given:
        return _with_names(text, tables, given)
    lines = _ranked_lines(tables, expected)
    for known, separator, number in lines:
        if known and not _is_data(tables[separator], number, expected):
            return _written(separator, tables[separator], number)
    for separator, rows in tables.items():
        if criteo := _criteo(separator, rows):
            return criteo
    _, separator, number = _ranked_lines(tables, ())[0]
    rows = tables[separator]
    if not _is_data(rows, number, expected):
        return _written(separator, rows, number)
    for names in remembered:
        if len(names) == len(rows[number]):
            return _with_names(text, tables, names)
    raise DataError(
        f"{text.path} has no header: line {number + 1} is a row of data "
        f"({text.head[number].strip()[:80]}). Name its {plural(len(rows[number]), 'column')}, in "
        f"order, with {option('columns')}"
    )


def _ranked_lines(tables: dict[str, Rows], expected: Collection[str]) -> list[tuple[int, str, int]]:
    """Each line under each separator, with its number of known names. The likeliest is first."""
    ranked = []
    for separator, rows in tables.items():
        usual = _usual_width(rows)
        for number, row in enumerate(rows):
            known, filled = sum(column_key(cell) in expected for cell in row), sum(map(bool, row))
            if separator == " " and len(row) != usual:
                continue  # spaces only separate cells if they do so on most lines
            is_full = 2 * filled > max(usual, 2)
            rank = (
                known > 0 and filled > 1,
                is_full,
                known > 0,
                filled > 0,
                -number,
                known,
                filled,
            )
            ranked.append((rank, known, separator, number))
    ranked.sort(key=lambda line: line[0], reverse=True)
    return [line[1:] for line in ranked]


def _usual_width(rows: Rows) -> int:
    return statistics.median_low([len(row) for row in rows if any(row)] or [0])


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(NUMBER, cell))


def _is_data(rows: Rows, number: int, expected: Collection[str]) -> bool:
    """Whether this line has values like those below it, and so cannot be the header."""
    row = rows[number]
    above = [other for other in rows[:number] if sum(map(bool, other)) == len(row) > 1]
    names = [cell for cell in row if cell]
    if not above and len(set(names)) == len(names):
        is_numbered = names == list(map(str, range(len(names))))  # as pandas saves an array
        if is_numbered or (len(names) > 1 and all(column_key(x) in expected for x in names)):
            return False
    below = [other for other in rows[number + 1 :] if len(other) == len(row) and other != row]
    columns = [{other[place] for other in below} - {""} for place in range(len(row))]
    for cell, values in zip(row, columns, strict=True):
        if cell and not _is_number(cell) and values and all(map(_is_number, values)):
            return False
    recurs = any(cell in values for cell, values in zip(row, columns, strict=True))
    return recurs or any(map(_is_number, row)) or len(above) > 1


def _written(separator: str, rows: Rows, number: int) -> Header:
    names = list(rows[number])
    while len(names) > 1 and not names[-1]:
        names.pop()
    return Header(separator, names, number)


def _with_names(text: Text, tables: dict[str, Rows], names: Sequence[str]) -> Header:
    """The separator is the one that gives as many cells as there are names."""

    def rows_that_fit(separator: str) -> int:
        rows = tables[separator]
        return sum(len(row) >= len(names) and not any(row[len(names) :]) for row in rows)

    separator = max(tables, key=rows_that_fit)
    widest = max(_usual_width(rows) for split_by, rows in tables.items() if split_by != " ")
    if not rows_that_fit(separator) or (len(names) == 1 and widest > 1):
        raise DataError(
            f"{text.path} has {plural(widest, 'cell')} in a row, but {option('columns')} names "
            f"{len(names)}"
        )
    rows, keys = tables[separator], set(map(column_key, names))
    first = next(number for number, row in enumerate(rows) if len(row) > 1 or len(names) == 1)
    if set(map(column_key, rows[first][: len(names)])) == keys:
        return _written(separator, rows, first)
    return Header(separator, list(names), first, written=False)


def _criteo(separator: str, rows: Rows) -> Header | None:
    """A log as published: a label (not in the test form), 13 counts and 26 hexadecimal hashes."""
    data = {}
    for number, row in enumerate(rows):
        filled = [cell for cell in row if cell]
        if len(filled) > 3 or (filled and _is_number(filled[0])):
            data[number] = row
    width = statistics.median_high([len(row) for row in data.values()] or [0])
    if not len(CRITEO) - 1 <= width <= len(CRITEO) + 3:
        return None
    counts = [_is_number(cell) for row in data.values() for cell in row[:13] if cell]
    hashes = [cell for row in data.values() for cell in row[14:] if cell]
    hexadecimal = [bool(re.fullmatch("(?i)[0-9a-f]+", cell)) for cell in hashes]
    has_letters = any(re.fullmatch("(?i)[0-9a-f]*[a-f][0-9a-f]*", cell) for cell in hashes)
    if (
        not (counts and has_letters)
        or min(statistics.fmean(x) for x in (counts, hexadecimal)) < 0.9
    ):
        return None
    names = CRITEO if width >= len(CRITEO) else CRITEO[1:]
    return Header(separator, names, min(data), written=False)

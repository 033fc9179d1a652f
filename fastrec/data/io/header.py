"""Where a delimited file's rows start, what separates their cells, and what its columns are."""

import re
import statistics
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from fastrec.data import DataError
from fastrec.data.io.cells import MISSING, column_key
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
    for known, separator, number in _ranked_lines(tables, expected):
        if known and _Line(tables[separator], number).names_columns(expected):
            return _written(separator, tables[separator], number)
    for separator, rows in tables.items():
        if criteo := _criteo(separator, rows):
            return criteo
    _, separator, number = _ranked_lines(tables, ())[0]
    rows = tables[separator]
    line = _Line(rows, number)
    is_sentence = separator == " " and not line.has_values()
    for names in remembered:
        if len(names) == len(line.cells) and not (line.is_surely_header() or is_sentence):
            return _with_names(text, tables, names)
    if line.is_surely_header() or not line.has_values():
        return _written(separator, rows, number)  # so that a missing column is reported by name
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
            if separator == " " and not 1 < len(row) == usual:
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


class _Line:
    """A line that may be the header, beside the values that its columns have further down."""

    def __init__(self, rows: Rows, number: int) -> None:
        self.cells = cells = rows[number]
        self.full_above = sum(sum(map(bool, row)) == len(cells) > 1 for row in rows[:number])
        below = [row for row in rows[number + 1 :] if len(row) == len(cells) and row != cells]
        self.rows_below = len(below)
        values = [{row[place] for row in below} - set(MISSING) for place in range(len(cells))]
        self.columns = list(zip(cells, values, strict=True))

    def has_word_above_numbers(self) -> bool:
        return any(
            cell not in MISSING and not _is_number(cell) and values and all(map(_is_number, values))
            for cell, values in self.columns
        )

    def is_surely_header(self) -> bool:
        is_numbered = [x for x in self.cells if x] == list(
            map(str, range(sum(map(bool, self.cells))))
        )
        if is_numbered and not self.full_above:  # as pandas saves an array
            return True
        return self.has_only_names()

    def has_only_names(self) -> bool:
        """Whether the line has no number, though one of its columns has nothing else."""
        return self.has_word_above_numbers() and not any(map(_is_number, self.cells))

    def has_values(self) -> bool:
        """Whether some cell is like a value: a number, or a text that its column has again."""
        return any(_is_number(cell) or cell in values for cell, values in self.columns)

    def names_columns(self, expected: Collection[str]) -> bool:
        """Whether the `expected` names on this line are names, and not values of that spelling."""
        if self.is_surely_header():
            return True
        known = [(cell, values) for cell, values in self.columns if column_key(cell) in expected]
        if len({cell for cell, _ in known}) == len(self.cells) > 1:
            return not self.full_above
        if words := [(cell, values) for cell, values in known if not _is_number(cell)]:
            if any(cell not in values for cell, values in words):
                return (
                    self.has_word_above_numbers() or not self.full_above or not self._is_like_rows()
                )
            # The label y may have the values y and n. Then another column must show the header.
            stands_out = any(
                cell not in values and 0 < 4 * len(values) <= self.rows_below
                for cell, values in self.columns
            )
            return stands_out and not self.full_above and not any(map(_is_number, self.cells))
        return self.has_word_above_numbers() and all(_is_far_from(*column) for column in known)

    def _is_like_rows(self) -> bool:
        return self.full_above > 1 or self.has_values()


def _is_far_from(number: str, values: set[str]) -> bool:
    """Whether a number, such as the year that names a column, is far larger than all its values."""
    sizes = [abs(float(x.replace(",", "."))) for x in (number, *filter(_is_number, values))]
    return sizes[0] > 10 * max(sizes[1:], default=0)


def _written(separator: str, rows: Rows, number: int) -> Header:
    names = list(rows[number])
    if len(names) == 1:
        return Header(UNIT_SEPARATOR, names, number)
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
    line = _Line(rows, first)
    if line.has_only_names() and not line.has_values():  # a header that the names replace
        return Header(separator, list(names), first + 1, written=False)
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

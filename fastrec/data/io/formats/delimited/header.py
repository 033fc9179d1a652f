"""Finds a delimited file's separator, its column names, and the line where its rows start."""

import statistics
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fastrec.data import DataError
from fastrec.data.io.cells import MISSING_TOKENS, column_key
from fastrec.data.io.formats.delimited.criteo import detect_criteo
from fastrec.data.io.formats.delimited.parser import UNIT_SEPARATOR, is_number, split_line
from fastrec.data.io.request import ReadRequest
from fastrec.data.io.text import TextReader
from fastrec.data.messages import plural, spell_option

SEPARATORS = (",", "\t", ";", "|", "::")

SplitLines = list[list[str]]  # the cells of the file's first lines, under one separator


@dataclass(frozen=True)
class Header:
    separator: str
    names: list[str]
    title_lines: int  # lines to skip before the header, or before the rows if there is none
    in_file: bool = True  # whether the names come from a line of the file


def find_header(text: TextReader, request: ReadRequest) -> Header:
    """Takes the first of these that applies:

    1. the names that the user gave;
    2. a line that has an expected column name and is not a row of data;
    3. Criteo's names, if the rows look like its log;
    4. the names that the model remembers, if they fit the file's width;
    5. the likeliest line, unless it is a row of data.
    """
    by_separator = _split_head(text)
    if request.given_names:
        return _header_from_names(text, by_separator, request.given_names)
    for candidate in _rank_candidates(by_separator, request.expected):
        lines = by_separator[candidate.separator]
        if candidate.expected_count and _Line(lines, candidate.line_index).has_names(
            request.expected
        ):
            return _header_from_line(candidate.separator, lines, candidate.line_index)
    for separator, lines in by_separator.items():
        criteo = detect_criteo(lines)
        if criteo:
            return Header(separator, criteo.names, criteo.first_row, in_file=False)
    best = _rank_candidates(by_separator, ())[0]
    lines = by_separator[best.separator]
    line = _Line(lines, best.line_index)
    is_sentence = best.separator == " " and not line.has_values()
    for names in request.remembered_names:
        if len(names) == len(line.cells) and not (line.is_clearly_header() or is_sentence):
            return _header_from_names(text, by_separator, names)
    if line.is_clearly_header() or not line.has_values():
        # It lacks the expected columns, which the caller can then report by name.
        return _header_from_line(best.separator, lines, best.line_index)
    excerpt = text.head[best.line_index].strip()[:80]
    raise DataError(
        f"{text.path} has no header: line {best.line_index + 1} is a row of data "
        f"({excerpt}). Name its {plural(len(line.cells), 'column')}, in order, "
        f"with {spell_option('columns')}"
    )


def _split_head(text: TextReader) -> dict[str, SplitLines]:
    """Splits the first lines by each separator that occurs in them, and as a single column."""
    occurring = [x for x in SEPARATORS if any(x in line for line in text.head)] or [" "]
    return {
        separator: [split_line(line, separator) for line in text.head]
        for separator in (*occurring, UNIT_SEPARATOR)
    }


class _Candidate(NamedTuple):
    """One line under one separator, as a possible header."""

    separator: str
    line_index: int
    expected_count: int  # of its cells that are expected column names
    filled_count: int
    is_mostly_filled: bool  # compared with the file's usual width

    def rank(self) -> tuple[int, ...]:
        """Returns a sort key that is larger for a likelier header."""
        return (
            self.expected_count > 0 and self.filled_count > 1,
            self.is_mostly_filled,
            self.expected_count > 0,
            self.filled_count > 0,
            -self.line_index,
            self.expected_count,
            self.filled_count,
        )


def _rank_candidates(
    by_separator: dict[str, SplitLines], expected: Collection[str]
) -> list[_Candidate]:
    """Returns every line under every separator, with the likeliest header first."""
    candidates = []
    for separator, lines in by_separator.items():
        usual_width = _usual_width(lines)
        for index, cells in enumerate(lines):
            if separator == " " and not 1 < len(cells) == usual_width:
                continue  # spaces only separate cells if they do so on most lines
            expected_count = sum(column_key(cell) in expected for cell in cells)
            filled_count = _count_filled(cells)
            is_mostly_filled = 2 * filled_count > max(usual_width, 2)
            candidates.append(
                _Candidate(separator, index, expected_count, filled_count, is_mostly_filled)
            )
    return sorted(candidates, key=_Candidate.rank, reverse=True)


def _usual_width(lines: SplitLines) -> int:
    return statistics.median_low([len(cells) for cells in lines if any(cells)] or [0])


def _count_filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


class _Line:
    """Judges whether a line is a header, by comparing each cell with the values below it."""

    def __init__(self, lines: SplitLines, index: int) -> None:
        cells = self.cells = lines[index]
        self.full_lines_above = sum(_count_filled(x) == len(cells) > 1 for x in lines[:index])
        below = [row for row in lines[index + 1 :] if len(row) == len(cells) and row != cells]
        self.rows_below = len(below)
        # Each cell, with the distinct values below it.
        self.columns = [
            (cell, {row[position] for row in below} - set(MISSING_TOKENS))
            for position, cell in enumerate(cells)
        ]

    def has_number(self) -> bool:
        return any(map(is_number, self.cells))

    def has_word_above_numbers(self) -> bool:
        return any(
            cell not in MISSING_TOKENS and not is_number(cell) and all(map(is_number, values))
            for cell, values in self.columns
            if values
        )

    def has_only_words_above_numbers(self) -> bool:
        """Tells whether the line has no number, though one of its columns has nothing else."""
        return self.has_word_above_numbers() and not self.has_number()

    def is_clearly_header(self) -> bool:
        filled = [cell for cell in self.cells if cell]
        is_numbered = filled == [str(number) for number in range(len(filled))]
        if is_numbered and not self.full_lines_above:  # 0, 1, 2, ..., as pandas saves an array
            return True
        return self.has_only_words_above_numbers()

    def has_values(self) -> bool:
        """Tells whether some cell is like a value: a number, or a text that recurs below it."""
        return any(is_number(cell) or cell in values for cell, values in self.columns)

    def has_names(self, expected: Collection[str]) -> bool:
        """Tells whether the `expected` names on this line are names, and not values like them."""
        if self.is_clearly_header():
            return True
        named = [(cell, values) for cell, values in self.columns if column_key(cell) in expected]
        if len({cell for cell, _ in named}) == len(self.cells) > 1:
            return not self.full_lines_above
        words = [(cell, values) for cell, values in named if not is_number(cell)]
        if not words:  # the expected names are numbers, such as years
            return self.has_word_above_numbers() and all(_is_far_above(*x) for x in named)
        if any(cell not in values for cell, values in words):
            is_among_rows = self.full_lines_above > 1 or (
                self.full_lines_above == 1 and self.has_values()
            )
            return self.has_word_above_numbers() or not is_among_rows
        # The label y may have the values y and n. Then another column must show the header: one
        # with few distinct values, none of which is its cell on this line.
        stands_out = any(
            cell not in values and 0 < 4 * len(values) <= self.rows_below
            for cell, values in self.columns
        )
        return stands_out and not self.full_lines_above and not self.has_number()


def _is_far_above(number: str, values: set[str]) -> bool:
    """Tells whether a number, such as a year that names a column, far exceeds its values."""

    def magnitude(text: str) -> float:
        return abs(float(text.replace(",", ".")))

    return magnitude(number) > 10 * max(map(magnitude, filter(is_number, values)), default=0)


def _header_from_line(separator: str, lines: SplitLines, index: int) -> Header:
    names = list(lines[index])
    if len(names) == 1:
        return Header(UNIT_SEPARATOR, names, index)
    while len(names) > 1 and not names[-1]:  # trailing separators
        names.pop()
    return Header(separator, names, index)


def _header_from_names(
    text: TextReader, by_separator: dict[str, SplitLines], names: Sequence[str]
) -> Header:
    """Chooses the separator that gives as many cells as there are names."""
    width = len(names)

    def count_fitting_lines(separator: str) -> int:
        return sum(len(x) >= width and not any(x[width:]) for x in by_separator[separator])

    separator = max(by_separator, key=count_fitting_lines)
    widest = max(_usual_width(lines) for x, lines in by_separator.items() if x != " ")
    if not count_fitting_lines(separator) or (width == 1 and widest > 1):
        raise DataError(
            f"{text.path} has {plural(widest, 'cell')} in a row, but {spell_option('columns')} "
            f"names {width}"
        )
    lines = by_separator[separator]
    first = next(index for index, cells in enumerate(lines) if len(cells) > 1 or width == 1)
    if set(map(column_key, lines[first][:width])) == set(map(column_key, names)):
        return _header_from_line(separator, lines, first)
    line = _Line(lines, first)
    if line.has_only_words_above_numbers() and not line.has_values():
        first += 1  # the file has a header with other names, which the given ones replace
    return Header(separator, list(names), first, in_file=False)

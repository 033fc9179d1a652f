"""Turns one delimited file into blocks of cells."""

import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastrec.data.io.cells import Block, Cells
from fastrec.data.io.columns import ColumnSelector
from fastrec.data.io.formats.delimited.header import find_header
from fastrec.data.io.formats.delimited.parser import ParsedChunk, parse_chunks
from fastrec.data.io.request import ReadRequest
from fastrec.data.io.text import TextReader, is_blank
from fastrec.data.messages import plural
from fastrec.data.utils.threads import prefetch, thread_map


class DelimitedReader:
    """Finds the header when it is built. Call `blocks` once, and `notes` after the last block."""

    def __init__(self, text: TextReader, request: ReadRequest, selector: ColumnSelector) -> None:
        self.header = find_header(text, request)
        self.positions = selector.select(self.header.names)  # of the selected columns, by key
        self._text = text
        self._request = request
        self._skipped_lines = 0
        self._kept_empty_rows = 0

    def blocks(self) -> Iterator[Block]:
        text, header = self._text, self.header
        for _ in range(header.title_lines):
            text.readline()
        if header.in_file:
            text.readline()
        chunks = parse_chunks(text, header.separator, len(header.names))
        for line_numbers, chunk in prefetch(chunks):
            selected = [chunk.columns[position] for position in self.positions.values()]
            cells = thread_map(Cells.from_texts, selected, len(line_numbers))
            by_position = dict(zip(self.positions.values(), cells, strict=True))
            is_data = self._find_data_rows(chunk, line_numbers, by_position)
            if not is_data.all():
                self._skipped_lines += int((~is_data).sum())
                cells = [Cells(column.texts, column.codes[is_data]) for column in cells]
            columns = dict(zip(self.positions, cells, strict=True))
            yield Block(f"{text.path}: line", line_numbers[is_data], columns)

    def notes(self) -> list[str]:
        """Tells the user what was assumed about the file, and what was skipped."""
        header, request, notes = self.header, self._request, []
        titles = sum(any(map(str.isalnum, line)) for line in self._text.head[: header.title_lines])
        if titles:
            above = f"{plural(titles, 'line')} above line {header.title_lines + 1}"
            notes.append(f"{above} taken as a title")
        if request.remembered_names and not header.in_file and not request.given_names:
            notes.append(f"read without a header, as {','.join(header.names)[:200]}")
        if self._skipped_lines:
            notes.append(f"skipped {plural(self._skipped_lines, 'line')} without data")
        if self._kept_empty_rows:
            notes.append(f"scored {plural(self._kept_empty_rows, 'row')} of empty cells")
        return [f"{self._text.path}: {note}" for note in notes]

    def _find_data_rows(
        self, chunk: ParsedChunk, line_numbers: np.ndarray, encoded: dict[int, Cells]
    ) -> np.ndarray:
        """Marks the rows to keep. Empty rows are kept only for scoring, which scores every row."""
        names = self.header.names
        is_data = np.ones(len(line_numbers), bool)
        empty_rows = _find_rows_equal_to([""] * len(names), chunk, encoded)
        if not self._request.keep_empty_rows:
            is_data[empty_rows] = False
        elif len(names) > 1 and len(empty_rows):
            # With several columns, a line of separators is a row, but a blank line is not.
            lines = chunk.text.split("\n")
            offsets = line_numbers[empty_rows] - line_numbers[0]
            is_data[empty_rows] = [not is_blank(lines[offset]) for offset in offsets]
        if self.header.in_file and len(names) > 1 and any(map(str.isalpha, "".join(names))):
            # Files that were concatenated repeat the header.
            is_data[_find_rows_equal_to(names, chunk, encoded)] = False
        self._kept_empty_rows += int(is_data[empty_rows].sum())
        return is_data


def _find_rows_equal_to(
    wanted: list[str], chunk: ParsedChunk, encoded: dict[int, Cells]
) -> np.ndarray:
    """Returns the rows that have just the `wanted` cells.

    `encoded` has, by position, the columns that are dictionary-encoded. They are faster to search,
    so they go first, starting from the smallest dictionary.
    """

    def equals(texts: pa.Array, cell: str) -> np.ndarray:
        return np.asarray(pc.equal(pc.utf8_trim(texts, " \t\ufeff"), cell))

    def search_cost(position: int) -> float:
        return len(encoded[position].texts) if position in encoded else math.inf

    rows = np.arange(len(chunk.columns[0]))
    for position in sorted(range(len(wanted)), key=search_cost):
        if position in encoded:
            is_match = equals(encoded[position].texts, wanted[position])
            rows = rows[is_match[encoded[position].codes[rows]]] if is_match.any() else rows[:0]
        else:
            rows = rows[equals(chunk.columns[position].take(rows), wanted[position])]
        if not len(rows):
            break
    return rows

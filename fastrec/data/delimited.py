"""CSV, TSV and their kin. Arrow parses a piece in which every line is plainly one row; the standard
library, which is slower but strict about quotes and knows its line, parses any other."""

import csv
import itertools
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.csv

from fastrec.data.cells import matching
from fastrec.data.header import Header
from fastrec.data.text import Text

Piece = tuple[np.ndarray, list[pa.Array]]  # each row's line, and the columns


def read_delimited(text: Text, header: Header, prose: bool) -> Iterator[Piece]:
    """Only in `prose` may a quoted cell hold what looks like further rows."""
    for _ in range(header.titles + header.written):
        text.readline()
    for first, piece in text.pieces():
        columns = _by_arrow(piece, header, text.line - first)
        if columns is None:
            yield _by_csv(text, first, piece.split("\n"), header, prose)
        else:
            yield np.arange(first, text.line), columns


def _by_arrow(piece: str, header: Header, count: int) -> list[pa.Array] | None:
    separator = re.escape(header.separator).replace("\t", "t")
    cell = rf'(?:"(?:[^"\n]|"")*"|[^"\n{separator}]*)'
    simple = rf"\A{cell}(?:[\n{separator}]{cell})*\z"
    if '"' in piece and not matching(pa.array([piece]), simple)[0]:
        return None
    names = [str(number) for number in range(len(header.names))]
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(piece.encode()),
            pyarrow.csv.ReadOptions(column_names=names),
            pyarrow.csv.ParseOptions(delimiter=header.separator, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(names, pa.string())
            ),
        )
    except pa.ArrowInvalid:
        return None
    return table.columns if len(table) == count else None


def _by_csv(text: Text, first: int, lines: list[str], header: Header, prose: bool) -> Piece:
    separator, width = header.separator, len(header.names)
    if separator == "\t" and all(x.count("\t") >= width - 1 for x in lines if x.strip()):
        # In a TSV file a quotation mark is only text, unless that leaves a row too wide.
        rows = [list(map(_unquoted, line.split("\t"))) for line in lines]
        if not any(any(row[width:]) for row in rows):
            return _columns(text, enumerate(rows, first), width)

    def records() -> Iterator[tuple[int, list[str]]]:
        source = itertools.chain((line + "\n" for line in lines), iter(text.readline, ""))
        reader = csv.reader(source, delimiter=separator, strict=True, skipinitialspace=True)
        while (done := reader.line_num) < len(lines):
            try:
                row = next(reader)
            except csv.Error as error:
                problem = f"is broken ({error}); is a quotation mark unpaired?"
                raise text.error(first + done, problem) from None
            joined = reader.line_num > done + 1 and not (prose and separator != "\t")
            if joined and any("\n" in x and x.count(separator) >= width - 1 for x in row):
                raise text.error(first + done, "opens a quotation that takes in the next rows")
            yield first + done, row

    return _columns(text, records(), width)


def _columns(text: Text, records: Iterator[tuple[int, list[str]]], width: int) -> Piece:
    lines, rows = [], []
    for line, row in records:
        if len(row) != width:
            if not "".join(row).strip():
                row = [""] * width
            elif len(row) < width or "".join(row[width:]).strip():
                raise text.error(line, f"has {len(row)} cells; expected {width}")
        lines.append(line)
        rows.append(row[:width])
    return np.array(lines), [pa.array(cells, pa.string()) for cells in zip(*rows, strict=True)]


def _unquoted(cell: str) -> str:
    """Spreadsheets put some cells of a TSV in quotes, and double those inside."""
    whole = len(cell) > 1 and cell[0] == cell[-1] == '"' and '"' not in cell[1:-1].replace('""', "")
    return cell[1:-1].replace('""', '"') if whole else cell

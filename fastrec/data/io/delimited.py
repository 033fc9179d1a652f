"""CSV, TSV and their kin, parsed by Arrow.

Arrow takes any quoting without complaint, and a stray quotation mark would then join rows. So the
quoting of each piece is checked before it is parsed, and cells that span lines are checked after.
"""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fastrec.data.io.cells import MISSING, matching
from fastrec.data.io.text import LONGEST_LINE, Text, last_line
from fastrec.data.messages import plural

UNIT_SEPARATOR = "\x1f"  # stands in for a separator of several characters, which Arrow cannot take
NUMBER = r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?"
_NUMBER_OR_MISSING = "|".join([NUMBER, *map(re.escape, MISSING)])
_QUOTED = r'"[^"]*(?:""[^"]*)*"'


@dataclass(frozen=True)
class Piece:
    """Parsed rows. `misfits` has the number of cells of each row that has too few or too many."""

    text: str
    columns: list[pa.ChunkedArray]
    misfits: dict[int, int]

    def line_counts(self, total: int) -> np.ndarray:
        """How many of the `total` lines each row takes."""
        counts = np.ones(len(self.columns[0]), np.int64)
        if total > len(counts):
            for column in self.columns:
                counts += pc.count_substring(column, "\n").to_numpy()
        return counts


def split_line(line: str, separator: str) -> list[str]:
    """The cells of one line, without padding."""
    cells = line.split(separator)
    if '"' in line:
        line = _unpadded(line.replace(separator, UNIT_SEPARATOR), UNIT_SEPARATOR)
        types = {f"f{number}": pa.string() for number in range(len(cells))}
        with contextlib.suppress(pa.ArrowInvalid):  # the line is part of a longer row
            table = pyarrow.csv.read_csv(
                pa.py_buffer(f"{line.rstrip()}\n".encode()),
                pyarrow.csv.ReadOptions(use_threads=False, autogenerate_column_names=True),
                pyarrow.csv.ParseOptions(delimiter=UNIT_SEPARATOR),
                pyarrow.csv.ConvertOptions(column_types=types),
            )
            cells = [column[0].as_py().replace(UNIT_SEPARATOR, separator) for column in table]
    return [cell.strip() for cell in cells]


def read_delimited(text: Text, separator: str, width: int) -> Iterator[tuple[np.ndarray, Piece]]:
    """The rest of the file in pieces, each with the line that its rows start on."""
    for first, content in text.pieces():
        if len(separator) > 1:
            content = content.replace(separator, UNIT_SEPARATOR)
            piece = _parse(content, UNIT_SEPARATOR, width, quoted=False)
        elif '"' not in content:
            piece = _parse(content, separator, width, quoted=False)
        elif separator == "\t":
            piece = _parse_tsv(text, first, content, width)
        else:
            piece = _parse_quoted(text, first, content, separator, width)
        counts = piece.line_counts(text.line - first)
        lines = first + np.cumsum(counts) - counts
        for row, cells in piece.misfits.items():
            raise text.error(lines[row], f"has {plural(cells, 'cell')}; expected {width}")
        if (joined := _first_joined_row(piece, counts, separator)) is not None:
            raise text.error(lines[joined], "opens a quotation that takes in the next rows")
        yield lines, piece


def _parse_tsv(text: Text, first: int, content: str, width: int) -> Piece:
    """In a TSV file a quotation mark is only text, unless the rows then have the wrong width."""
    while last_line(content).count('"') % 2 and (more := text.through_next_filled_line()):
        content += "\n" + more.removesuffix("\n")
    piece = _parse(content, "\t", width, quoted=False)
    if piece.misfits:
        return _parse_quoted(text, first, content, "\t", width)
    columns = []
    for cells in piece.columns:  # spreadsheets put some cells in quotes, and double those inside
        inner = pc.replace_substring(pc.utf8_slice_codeunits(cells, 1, -1), '""', '"')
        columns.append(pc.if_else(pc.match_substring_regex(cells, f"^{_QUOTED}$"), inner, cells))
    return Piece(content, columns, {})


def _parse_quoted(text: Text, first: int, content: str, separator: str, width: int) -> Piece:
    ends = rf"\n\x{ord(separator):02x}"
    padding = "" if separator == " " else " *"
    cell = rf'{padding}(?:{_QUOTED}{padding}|[^" {ends}][^{ends}]*)?'
    well_quoted = rf"\A{cell}(?:[{ends}]{cell})*\z"
    while not matching(pa.array([content]), well_quoted)[0]:
        is_open = matching(pa.array([content + '"']), well_quoted)[0]
        if not (is_open and (rest := _through_closing_quote(text))):
            stray = _first_stray_quote(content, ends)
            problem = "is broken; is a quotation mark unpaired?"
            raise text.error(first + content.count("\n", 0, stray), problem)
        content += "\n" + rest.removesuffix("\n")
    return _parse(_unpadded(content, separator), separator, width, quoted=True)


def _through_closing_quote(text: Text) -> str:
    """The lines up to the one that closes an open quotation; or nothing, if none does."""
    lines, length = [], 0
    while length < LONGEST_LINE and (line := text.readline()):
        lines.append(line)
        length += len(line)
        if '"' in line.replace('""', ""):
            return "".join(lines)
    return ""


def _first_stray_quote(content: str, ends: str) -> int:
    """The place of the first quotation that is not closed where a cell ends."""
    quotations = re.finditer(rf'(?<![^{ends}]) *(?:{_QUOTED} *(?![^{ends}])|("))', content)
    return next((found.start() for found in quotations if found[1]), 0)


def _unpadded(content: str, separator: str) -> str:
    """Takes away spaces before an opening quotation mark, which Arrow would read as text."""
    if separator == " " or ' "' not in content:
        return content
    pattern = rf"(^|[\n\x{ord(separator):02x}]) *({_QUOTED})"
    return pc.replace_substring_regex(pa.array([content]), pattern, r"\1\2")[0].as_py()


def _parse(content: str, separator: str, width: int, quoted: bool) -> Piece:
    names = [str(number) for number in range(width)]
    invalid: list[pyarrow.csv.InvalidRow] = []

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        invalid.append(row)
        return "skip"

    def read(rows: str, carefully: bool) -> pa.Table:
        data = pa.py_buffer((f"{rows}\n" if rows[-1:] in ("", "\n") else rows).encode())
        block_size = data.size + 1 if carefully else None
        return pyarrow.csv.read_csv(
            data,
            pyarrow.csv.ReadOptions(
                use_threads=not carefully, block_size=block_size, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                quote_char='"' if quoted else False,
                newlines_in_values=quoted,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside if carefully else None,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(names, pa.string())
            ),
        )

    with contextlib.suppress(pa.ArrowInvalid):
        return Piece(content, read(content, carefully=False).columns, {})
    table, misfits = read(content, carefully=True), {}  # on one thread, Arrow numbers its rows
    if invalid:
        is_invalid, fitted = np.zeros(len(table) + len(invalid), bool), []
        for row in invalid:
            is_invalid[row.number - 1] = True
            if (own := _fitted(row, separator)) is None:
                misfits[row.number - 1] = row.actual_columns
            fitted.append(own or separator * (width - 1))
        table = pa.concat_tables([table, read("\n".join(fitted), carefully=True)])
        table = table.take(np.argsort(np.argsort(is_invalid, kind="stable")))
    return Piece(content, table.columns, misfits)


def _fitted(row: pyarrow.csv.InvalidRow, separator: str) -> str | None:
    """A row of the wrong width is harmless if it is empty, or if its extra cells are."""
    if not row.text.strip(f" \t{separator}"):
        return ""
    if row.actual_columns < row.expected_columns:
        return None
    kept, *extra = row.text.rsplit(separator, row.actual_columns - row.expected_columns)
    return kept if all(cell.strip() in ("", '""') for cell in extra) else None


def _first_joined_row(piece: Piece, line_counts: np.ndarray, separator: str) -> int | None:
    """Finds a cell whose further lines have the form of rows: the right number of cells, with
    numbers in the right places. Prose differs in that too, and puts a space after a comma."""
    long_rows = np.flatnonzero(line_counts > 1)
    if not len(long_rows):
        return None
    lines, ends = piece.text.split("\n"), np.cumsum(line_counts)
    other, patterns = rf"[^\x{ord(separator):02x}]", []
    for column in piece.columns:
        cells = column[:1000].combine_chunks()
        padding = " *" if matching(cells, "^ ").any() else ""
        if matching(cells, "\n").any():
            patterns.append(".*")
        elif matching(cells, f"^ *(?:{_NUMBER_OR_MISSING}) *$").all():
            patterns.append(f'{padding}"?(?:{_NUMBER_OR_MISSING})"? *')
        else:
            patterns.append(f"{padding}(?! ){other}*")
    is_row = re.compile(re.escape(separator).join(patterns)).fullmatch
    for row in long_rows.tolist():
        first, *further = filter(str.strip, lines[ends[row] - line_counts[row] : ends[row]])
        if is_row(first) and 2 * sum(bool(is_row(line)) for line in further) > len(further):
            return row
    return None

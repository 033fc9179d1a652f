"""Splits delimited text into columns of strings, with Arrow's CSV parser.

Arrow accepts any quoting, and a stray quotation mark would then join rows. So the quoting of each
chunk is checked before it is parsed, and cells that span lines are checked afterwards.
"""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fastrec.data.io.cells import MISSING_TOKENS, NUMBER_PATTERN
from fastrec.data.io.text import MAX_LINE_CHARS, TextReader, last_line
from fastrec.data.messages import plural
from fastrec.data.utils.arrays import exclusive_cumsum
from fastrec.data.utils.strings import matches

# ASCII's unit separator, which text does not contain. It stands in for a separator of several
# characters, which Arrow cannot take, and is the separator of a file with one column.
UNIT_SEPARATOR = "\x1f"
_NUMBER_OR_MISSING = "|".join([NUMBER_PATTERN, *map(re.escape, MISSING_TOKENS)])
_QUOTED = r'"[^"]*(?:""[^"]*)*"'


@dataclass(frozen=True)
class ParsedChunk:
    text: str
    columns: list[pa.ChunkedArray]
    wrong_widths: dict[int, int]  # by row, the number of cells where that is too few or too many

    def lines_per_row(self, line_count: int) -> np.ndarray:
        """Returns how many of the chunk's `line_count` lines each row takes."""
        counts = np.ones(len(self.columns[0]), np.int64)
        if line_count > len(counts):
            for column in self.columns:
                counts += pc.count_substring(column, "\n").to_numpy()
        return counts


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(NUMBER_PATTERN, cell))


def split_line(line: str, separator: str) -> list[str]:
    """Returns the cells of one line, unquoted and without padding."""
    cells = line.split(separator)
    if '"' in line:
        line = _strip_before_quotes(line.replace(separator, UNIT_SEPARATOR), UNIT_SEPARATOR)
        types = {f"f{number}": pa.string() for number in range(len(cells))}
        with contextlib.suppress(pa.ArrowInvalid):  # the line is part of a longer row
            parsed = pyarrow.csv.read_csv(
                pa.py_buffer(f"{line.rstrip()}\n".encode()),
                pyarrow.csv.ReadOptions(use_threads=False, autogenerate_column_names=True),
                pyarrow.csv.ParseOptions(delimiter=UNIT_SEPARATOR),
                pyarrow.csv.ConvertOptions(column_types=types),
            )
            cells = [column[0].as_py().replace(UNIT_SEPARATOR, separator) for column in parsed]
    return [cell.strip() for cell in cells]


def parse_chunks(
    text: TextReader, separator: str, width: int
) -> Iterator[tuple[np.ndarray, ParsedChunk]]:
    """Parses the rest of the file. Yields the line that each row starts on, and the rows."""
    for first_line, content in text.chunks():
        if len(separator) > 1:
            content = content.replace(separator, UNIT_SEPARATOR)
            chunk = _parse(content, UNIT_SEPARATOR, width, quoted=False)
        elif '"' not in content:
            chunk = _parse(content, separator, width, quoted=False)
        elif separator == "\t":
            chunk = _parse_tsv(text, first_line, content, width)
        else:
            chunk = _parse_quoted(text, first_line, content, separator, width)
        lines_per_row = chunk.lines_per_row(text.line_number - first_line)
        line_numbers = first_line + exclusive_cumsum(lines_per_row)
        if chunk.wrong_widths:
            row = min(chunk.wrong_widths)
            problem = f"has {plural(chunk.wrong_widths[row], 'cell')}; expected {width}"
            raise text.line_error(line_numbers[row], problem)
        joined_row = _find_joined_row(chunk, lines_per_row, separator)
        if joined_row is not None:
            problem = "opens a quotation that takes in the next rows"
            raise text.line_error(line_numbers[joined_row], problem)
        yield line_numbers, chunk


def _parse_tsv(text: TextReader, first_line: int, content: str, width: int) -> ParsedChunk:
    """Takes quotation marks for plain text, unless the rows then have the wrong width."""
    while last_line(content).count('"') % 2:  # the chunk may end inside a quoted cell
        more = text.read_through_nonblank_line()
        if not more:
            break
        content += "\n" + more.removesuffix("\n")
    chunk = _parse(content, "\t", width, quoted=False)
    if chunk.wrong_widths:
        return _parse_quoted(text, first_line, content, "\t", width)
    columns = []
    for cells in chunk.columns:  # spreadsheets put some cells in quotes, and double those inside
        inner = pc.replace_substring(pc.utf8_slice_codeunits(cells, 1, -1), '""', '"')
        columns.append(pc.if_else(pc.match_substring_regex(cells, f"^{_QUOTED}$"), inner, cells))
    return ParsedChunk(content, columns, {})


def _parse_quoted(
    text: TextReader, first_line: int, content: str, separator: str, width: int
) -> ParsedChunk:
    """Validates the quoting and parses. If the chunk ends inside a quoted cell, it is extended."""
    cell_ends = rf"\n\x{ord(separator):02x}"
    padding = "" if separator == " " else " *"
    cell = rf'{padding}(?:{_QUOTED}{padding}|[^" {cell_ends}][^{cell_ends}]*)?'
    well_quoted = rf"\A{cell}(?:[{cell_ends}]{cell})*\z"
    while not matches(pa.array([content]), well_quoted)[0]:
        ends_inside_quotes = matches(pa.array([content + '"']), well_quoted)[0]
        more = _read_through_closing_quote(text) if ends_inside_quotes else ""
        if not more:
            line_number = first_line + content.count("\n", 0, _find_stray_quote(content, cell_ends))
            raise text.line_error(line_number, "is broken; is a quotation mark unpaired?")
        content += "\n" + more.removesuffix("\n")
    return _parse(_strip_before_quotes(content, separator), separator, width, quoted=True)


def _read_through_closing_quote(text: TextReader) -> str:
    """Reads up to and including the line that closes an open quotation. Returns "" if none does."""
    lines, length = [], 0
    while length < MAX_LINE_CHARS and (line := text.readline()):
        lines.append(line)
        length += len(line)
        if '"' in line.replace('""', ""):
            return "".join(lines)
    return ""


def _find_stray_quote(content: str, cell_ends: str) -> int:
    """Returns the offset of the first quotation that is not closed where a cell ends."""
    pattern = rf'(?<![^{cell_ends}]) *(?:{_QUOTED} *(?![^{cell_ends}])|(?P<stray>"))'
    return next((match.start() for match in re.finditer(pattern, content) if match["stray"]), 0)


def _strip_before_quotes(content: str, separator: str) -> str:
    """Removes spaces before an opening quotation mark, which Arrow would then read as text."""
    if separator == " " or ' "' not in content:
        return content
    pattern = rf"(^|[\n\x{ord(separator):02x}]) *({_QUOTED})"
    return pc.replace_substring_regex(pa.array([content]), pattern, r"\1\2")[0].as_py()


def _parse(content: str, separator: str, width: int, quoted: bool) -> ParsedChunk:
    """Parses on several threads. If that fails, parses on one, and repairs what rows it can."""
    names = [str(number) for number in range(width)]
    invalid_rows: list[pyarrow.csv.InvalidRow] = []

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        invalid_rows.append(row)
        return "skip"

    def read(rows: str, tolerant: bool) -> pa.Table:
        if not rows or rows.endswith("\n"):  # the last row is empty, and needs its own line end
            rows += "\n"
        data = pa.py_buffer(rows.encode())
        block_size = data.size + 1 if tolerant else None
        return pyarrow.csv.read_csv(
            data,
            # Arrow only numbers the invalid rows when it runs on one thread.
            pyarrow.csv.ReadOptions(
                use_threads=not tolerant, block_size=block_size, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                quote_char='"' if quoted else False,
                newlines_in_values=quoted,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside if tolerant else None,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, column_types=dict.fromkeys(names, pa.string())
            ),
        )

    with contextlib.suppress(pa.ArrowInvalid):
        return ParsedChunk(content, read(content, tolerant=False).columns, {})
    parsed = read(content, tolerant=True)
    wrong_widths = {}
    if invalid_rows:
        is_invalid = np.zeros(len(parsed) + len(invalid_rows), bool)
        repaired_rows = []
        for row in invalid_rows:
            is_invalid[row.number - 1] = True
            repaired = _repair_row(row, separator)
            if repaired is None:
                wrong_widths[row.number - 1] = row.actual_columns
            repaired_rows.append(repaired or separator * (width - 1))
        parsed = pa.concat_tables([parsed, read("\n".join(repaired_rows), tolerant=True)])
        file_order = np.argsort(np.argsort(is_invalid, kind="stable"))
        parsed = parsed.take(file_order)
    return ParsedChunk(content, parsed.columns, wrong_widths)


def _repair_row(row: pyarrow.csv.InvalidRow, separator: str) -> str | None:
    """Returns "" for an empty row, a row without its extra cells if they are empty, or None."""
    if not row.text.strip(f" \t{separator}"):
        return ""
    if row.actual_columns < row.expected_columns:
        return None
    kept, *extra = row.text.rsplit(separator, row.actual_columns - row.expected_columns)
    return kept if all(cell.strip() in ("", '""') for cell in extra) else None


def _find_joined_row(chunk: ParsedChunk, lines_per_row: np.ndarray, separator: str) -> int | None:
    """Finds a row whose quoted cell spans lines that each look like a row of their own."""
    multiline_rows = np.flatnonzero(lines_per_row > 1)
    if not len(multiline_rows):
        return None
    lines, ends = chunk.text.split("\n"), np.cumsum(lines_per_row)
    looks_like_row = _row_pattern(chunk, separator).fullmatch
    for row in multiline_rows.tolist():
        first, *further = filter(str.strip, lines[ends[row] - lines_per_row[row] : ends[row]])
        if looks_like_row(first) and 2 * sum(map(bool, map(looks_like_row, further))) > len(
            further
        ):
            return row
    return None


def _row_pattern(chunk: ParsedChunk, separator: str) -> re.Pattern[str]:
    """Builds a pattern for a line with the right number of cells, and numbers in the right ones.

    Prose rarely matches it, also because prose puts a space after a comma.
    """
    not_separator = rf"[^\x{ord(separator):02x}]"
    patterns = []
    for column in chunk.columns:
        cells = column[:1000].combine_chunks()
        padding = " *" if matches(cells, "^ ").any() else ""
        if matches(cells, "\n").any():
            patterns.append(".*")
        elif matches(cells, f"^ *(?:{_NUMBER_OR_MISSING}) *$").all():
            patterns.append(f'{padding}"?(?:{_NUMBER_OR_MISSING})"? *')
        else:
            patterns.append(f"{padding}(?! ){not_separator}*")
    return re.compile(re.escape(separator).join(patterns))

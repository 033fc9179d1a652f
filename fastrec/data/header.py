"""Where a delimited file's rows start, what separates their cells, and what its columns are."""

import csv
import re
import statistics
from collections.abc import Collection
from dataclasses import dataclass

from fastrec.data.cells import plain
from fastrec.data.numbers import NUMBER

SEPARATORS = ",\t;|"
CRITEO_COUNTS = [f"I{i}" for i in range(1, 14)]
CRITEO = ["label", *CRITEO_COUNTS, *(f"C{i}" for i in range(1, 27))]


@dataclass(frozen=True)
class Header:
    separator: str
    names: list[str]
    titles: int  # lines above the table
    written: bool = True  # Criteo's logs have no line of names


def find_header(lines: list[str], expected: Collection[str]) -> Header:
    """The first full line that has one of the `expected` names. It also sets the separator.

    Nothing is guessed from the cells below, least of all their quoting: a wrong guess there would
    join rows without a sign.
    """
    tables = {s: [_cells(line, s) for line in lines] for s in SEPARATORS}
    candidates = []
    for separator, rows in tables.items():
        usual = statistics.median_low([len(row) for row in rows if any(row)] or [0])
        for number, row in enumerate(rows):
            known, filled = sum(plain(cell) in expected for cell in row), sum(map(bool, row))
            rank = (known > 0 and filled > 1, 2 * filled > max(usual, 2), known > 0, filled > 0)
            candidates.append((rank, -number, known, filled, separator))
    _, above, known, _, separator = max(candidates, key=lambda c: c[:4])
    if not known and (criteo := next(filter(None, map(_criteo, tables.items())), None)):
        return criteo
    names = tables[separator][-above]
    while names and not names[-1]:
        names.pop()
    return Header(separator, names, -above)


def _cells(line: str, separator: str) -> list[str]:
    rows = csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True)
    return [cell.strip() for cell in next(rows)]


def _criteo(table: tuple[str, list[list[str]]]) -> Header | None:
    """A log as published: a label (but not in the test form), 13 counts and 26 categories."""
    separator, rows = table
    filled = {number: [cell for cell in row if cell] for number, row in enumerate(rows) if any(row)}
    data = [n for n, cells in filled.items() if len(cells) > 3 or re.fullmatch(NUMBER, cells[0])]
    width = statistics.median_high([len(rows[n]) for n in data] or [0])
    counts = [bool(re.fullmatch(f"({NUMBER})?", cell)) for n in data for cell in rows[n][:13]]
    if not len(CRITEO) - 1 <= width <= len(CRITEO) + 3 or statistics.mean(counts) < 0.9:
        return None
    return Header(separator, CRITEO[width < len(CRITEO) :], data[0], written=False)

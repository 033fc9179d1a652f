"""Recognises Criteo's click log as it is published, without a header."""

import re
import statistics
from typing import NamedTuple

from fastrec.data.io.formats.delimited.parser import is_number

COUNT_COLUMNS = [f"I{i}" for i in range(1, 14)]
CATEGORY_COLUMNS = [f"C{i}" for i in range(1, 27)]
UNLABELLED_COLUMNS = [*COUNT_COLUMNS, *CATEGORY_COLUMNS]  # the published test file
LABELLED_COLUMNS = ["label", *UNLABELLED_COLUMNS]

MAX_EXTRA_CELLS = 3  # trailing separators add empty cells
MIN_MATCHING_SHARE = 0.9  # of the counts, and of the hashes, that must look like one


class CriteoLayout(NamedTuple):
    names: list[str]
    first_row: int  # the lines above it are a title


def detect_criteo(lines: list[list[str]]) -> CriteoLayout | None:
    """Checks split lines for an optional label, 13 counts and 26 hexadecimal hashes."""
    rows = {}
    for number, cells in enumerate(lines):
        filled = [cell for cell in cells if cell]
        if len(filled) > 3 or (filled and is_number(filled[0])):  # otherwise it may be a title
            rows[number] = cells
    width = statistics.median_high([len(row) for row in rows.values()] or [0])
    if not len(UNLABELLED_COLUMNS) <= width <= len(LABELLED_COLUMNS) + MAX_EXTRA_CELLS:
        return None
    # The cell between these two slices is a count if there is a label, and otherwise a hash.
    counts = [cell for row in rows.values() for cell in row[: len(COUNT_COLUMNS)] if cell]
    hashes = [cell for row in rows.values() for cell in row[len(COUNT_COLUMNS) + 1 :] if cell]
    has_letters = any(re.fullmatch("(?i)[0-9a-f]*[a-f][0-9a-f]*", cell) for cell in hashes)
    if not counts or not has_letters:
        return None
    numeric_share = statistics.fmean(map(is_number, counts))
    hexadecimal_share = statistics.fmean(bool(re.fullmatch("(?i)[0-9a-f]+", x)) for x in hashes)
    if min(numeric_share, hexadecimal_share) < MIN_MATCHING_SHARE:
        return None
    names = LABELLED_COLUMNS if width >= len(LABELLED_COLUMNS) else UNLABELLED_COLUMNS
    return CriteoLayout(names, min(rows))

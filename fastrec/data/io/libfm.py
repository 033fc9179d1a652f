"""libFM's `label id:value ...`, libFFM's `label field:id:value ...`, and SciPy's sparse matrices.

Each field becomes a column, called `field 0`, `field 1` and so on.
"""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastrec.data import DataError
from fastrec.data.io.cells import Block, Cells, blank, dictionary_encoded, matching
from fastrec.data.io.delimited import NUMBER
from fastrec.data.io.memory import row_slices
from fastrec.data.io.names import ColumnNames
from fastrec.data.io.text import PIECE, Text
from fastrec.data.threads import prefetched

FORMATS = ("libfm", "libffm")
MOST_FIELDS = 200  # that ranges of ids are cut into
LARGEST_VALUE = 1e30

_ENTRY = rf"^(?:(?P<field>\d{{1,9}}):)?(?P<id>\d{{1,18}}):(?P<value>{NUMBER})$"
_LINE = re.compile(rf"(?:[^\s:,;]+\s+|{NUMBER}\s+)?\d+:(\d+:)?{NUMBER}(?:\s+\S+:\S+)*")
# Comments and SVMlight's query ids are dropped, and a comma may stand between entries.
_CLEAN_UPS = {"#": ("#.*", ""), "qid:": (r"qid:\d+", ""), ",": (r",\s*(\d+:)", r" \1")}


def _cleaned(content: str) -> pa.Array:
    lines = pc.split_pattern(pa.array([content]), "\n").values
    for sign, (pattern, replacement) in _CLEAN_UPS.items():
        if sign in content:
            lines = pc.replace_substring_regex(lines, pattern, replacement)
    return pc.utf8_trim_whitespace(lines)


def find_format(text: Text, expected: str | None) -> str | None:
    """`libfm` or `libffm`, if the first line with more than a label is so, and most others are."""
    lines = _cleaned("".join(text.head)).to_pylist()
    found = [_LINE.fullmatch(x) for x in lines if x and not re.fullmatch(NUMBER, x)]
    if not found:
        return expected
    if not found[0] or 2 * sum(map(bool, found)) <= len(found):
        return None
    return "libffm" if found[0][1] else "libfm"


def _words(
    first: int, content: str, has_labels: bool
) -> tuple[np.ndarray, Cells | None, np.ndarray, Cells]:
    """A piece's rows: their lines and any labels; and the row and the text of each entry."""
    lines = _cleaned(content)
    is_row = ~blank(lines)
    if not has_labels:
        is_row |= np.array([not line.strip() for line in content.split("\n")])
    words = pc.utf8_split_whitespace(lines.filter(is_row))
    firsts = pc.list_element(words, 0)
    is_label = ~matching(firsts, ":")
    labels = (
        Cells.of(pc.if_else(is_label, firsts, "")) if (is_label & ~blank(firsts)).any() else None
    )
    is_entry = np.ones(len(words.values), bool)
    is_entry[words.offsets.to_numpy()[:-1][is_label]] = False
    rows = pc.list_parent_indices(words).to_numpy()[is_entry]
    return first + np.flatnonzero(is_row), labels, rows, Cells.of(words.values.filter(is_entry))


class SparseReader:
    """A libFM file names no fields, so they are ranges of ids: `cuts` has the first id of each but
    the first. Unless they are given, they are found from the first block."""

    def __init__(self, names: ColumnNames, cuts: list[int] | None) -> None:
        self.names, self.cuts = names, cuts

    def text_blocks(self, text: Text, file_format: str) -> Iterator[Block]:
        """In a file without labels, an empty line is a row without entries."""
        first_words = [x.split()[0] for x in _cleaned("".join(text.head)).to_pylist() if x]
        has_labels = any(":" not in word for word in first_words)
        pieces = (_words(first, content, has_labels) for first, content in text.pieces(PIECE // 4))
        for lines, labels, rows, entries in prefetched(pieces):
            if len(lines):
                columns = {"label": labels} if labels and self.names.select(["label"]) else {}
                columns |= self._text_columns(text, file_format, lines, rows, entries)
                yield Block(f"{text.path}: line", lines, columns)

    def matrix_blocks(self, matrix: Any, source: str) -> Iterator[Block]:
        """A column's index is its id."""
        if matrix.ndim != 2:
            raise DataError(f"{source} has shape {list(matrix.shape)}; expected [rows, columns]")
        matrix = matrix.tocsr()
        for span in row_slices(matrix.shape[0]):
            part = matrix[span].tocoo(copy=True)
            part.sum_duplicates()
            part.eliminate_zeros()
            for at in np.flatnonzero(~(np.abs(part.data) < LARGEST_VALUE)):
                row = span.start + part.row[at] + 1
                raise DataError(f"{source}: row {row} has {part.data[at]}; expected a number")
            columns = self._columns(part.row, None, part.col.astype(np.int64), part.data)
            yield Block(f"{source}: row", np.arange(span.start, span.stop) + 1, columns)

    def _text_columns(
        self, text: Text, file_format: str, lines: np.ndarray, rows: np.ndarray, entries: Cells
    ) -> dict[str, Cells]:
        parts = pc.extract_regex(entries.texts, _ENTRY).flatten()
        fields, ids, values = (part.fill_null("") for part in parts)
        values = pc.replace_substring(pc.if_else(blank(values), "nan", values), ",", ".")
        values, has_fields = values.cast(pa.float64()).to_numpy(), file_format == "libffm"
        bad = ~(np.abs(values) < LARGEST_VALUE) | (blank(fields) == has_fields)
        for at in np.flatnonzero(bad[entries.codes]):
            found = entries.texts[entries.codes[at]].as_py()
            form = "field:id:value" if has_fields else "id:value"
            raise text.error(lines[rows[at]], f"has the entry {found[:40]!r}; expected {form}")

        def whole(texts: pa.Array) -> np.ndarray:
            return texts.cast(pa.int64()).to_numpy()[entries.codes]

        own_fields = whole(fields) if has_fields else None
        return self._columns(rows, own_fields, whole(ids), values[entries.codes])

    def _columns(
        self, rows: np.ndarray, fields: np.ndarray | None, ids: np.ndarray, values: np.ndarray
    ) -> dict[str, Cells]:
        if fields is None:
            self.cuts = _find_cuts(rows, ids) if self.cuts is None else self.cuts
            fields = np.searchsorted(self.cuts, ids, side="right")
        order = np.argsort(fields.astype(np.min_scalar_type(fields.max(initial=0))), kind="stable")
        starts = np.flatnonzero(np.diff(fields[order], prepend=-1))
        present = fields[order[starts]]
        ends, columns = np.append(starts[1:], len(order)), {}
        for key, place in self.names.select(f"field {field}" for field in present).items():
            own = order[starts[place] : ends[place]]
            distinct, codes = dictionary_encoded(pa.array(ids[own]))
            texts, weights = distinct.cast(pa.large_string()), values[own].astype(np.float32)
            columns[key] = Cells(texts, codes, rows[own], weights, listed=True)
        return columns


def _find_cuts(rows: np.ndarray, ids: np.ndarray) -> list[int]:
    """The fewest cuts that part every two ids of a row, as one-hot columns would be parted.

    If that takes far more fields than a row has entries, the ids are a bag, and one field.
    """
    order = np.lexsort((ids, rows))
    rows, ids = rows[order], ids[order]
    pairs = (rows[1:] == rows[:-1]) & (ids[1:] > ids[:-1])
    low, high = ids[:-1][pairs], ids[1:][pairs]
    cuts: list[int] = []
    most = min(MOST_FIELDS, 2 * np.bincount(rows).max(initial=0))
    while len(high):
        cuts.append(int(high.min()))
        if len(cuts) >= most:
            return []
        left = low >= cuts[-1]
        low, high = low[left], high[left]
    return cuts

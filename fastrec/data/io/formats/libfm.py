"""Reads libFM's `label id:value ...`, libFFM's `label field:id:value ...`, and sparse matrices.

Each field becomes a column of weighted ids, called `field 0`, `field 1` and so on.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastrec.data import DataError
from fastrec.data.io.cells import NUMBER_PATTERN, Block, Cells, block_slices
from fastrec.data.io.columns import ColumnSelector
from fastrec.data.io.text import CHUNK_CHARS, TextReader
from fastrec.data.utils.arrays import first_true
from fastrec.data.utils.strings import dictionary_encode, is_empty, matches
from fastrec.data.utils.threads import prefetch

FORMATS = ("libfm", "libffm")
MAX_INFERRED_FIELDS = 200
MAX_VALUE = 1e30

_ENTRY = rf"^(?:(?P<field>\d{{1,9}}):)?(?P<id>\d{{1,18}}):(?P<value>{NUMBER_PATTERN})$"
_LINE = re.compile(
    rf"(?:[^\s:,;]+\s+|{NUMBER_PATTERN}\s+)?\d+:(?P<third_part>\d+:)?{NUMBER_PATTERN}(?:\s+\S+:\S+)*"
)
# Comments and SVMlight's query ids are dropped, and a comma may stand between entries. Each
# pattern and its replacement is applied only to a chunk that contains its key.
_CLEAN_UPS = {"#": ("#.*", ""), "qid:": (r"qid:\d+", ""), ",": (r",\s*(\d+:)", r" \1")}


class _Tokens(NamedTuple):
    """A chunk of a file, split at white space."""

    line_numbers: np.ndarray  # of each row
    labels: Cells | None
    entries: Cells  # texts like 7:0.5
    entry_rows: np.ndarray


def detect_format(text: TextReader, default: str | None) -> str | None:
    """Returns "libfm" or "libffm" if the first line with entries, and most others, have that form.

    A file with nothing but labels gets the `default`.
    """
    lines = [line for line in _head_lines(text) if not re.fullmatch(NUMBER_PATTERN, line)]
    if not lines:
        return default
    parsed = [_LINE.fullmatch(line) for line in lines]
    if not parsed[0] or 2 * sum(map(bool, parsed)) <= len(parsed):
        return None
    return "libffm" if parsed[0]["third_part"] else "libfm"


class SparseReader:
    """Reads sparse rows, and groups their entries by field.

    A libFM file names no fields, so its fields are ranges of ids, and `cuts` has the boundaries:
    the first id of each field but the first. Unless given, they are inferred from the first block.
    """

    def __init__(self, selector: ColumnSelector, cuts: list[int] | None) -> None:
        self._selector = selector
        self.cuts = cuts

    def read_text(self, text: TextReader, file_format: str) -> Iterator[Block]:
        has_labels = any(":" not in line.split()[0] for line in _head_lines(text))
        chunks = text.chunks(CHUNK_CHARS // 4)
        tokenized = (_tokenize(first_line, chunk, has_labels) for first_line, chunk in chunks)
        for tokens in prefetch(tokenized):
            if not len(tokens.line_numbers):
                continue
            columns = {}
            if tokens.labels is not None and self._selector.select(["label"]):
                columns["label"] = tokens.labels
            columns |= self._parse_entries(text, tokens, has_fields=file_format == "libffm")
            yield Block(f"{text.path}: line", tokens.line_numbers, columns)

    def read_matrix(self, matrix: Any, source_name: str) -> Iterator[Block]:
        """Reads a SciPy sparse matrix as a libFM file whose ids are the column indices."""
        if matrix.ndim != 2:
            raise DataError(
                f"{source_name} has shape {list(matrix.shape)}; expected [rows, columns]"
            )
        matrix = matrix.tocsr()
        for rows in block_slices(matrix.shape[0]):
            coo = matrix[rows].tocoo(copy=True)
            coo.sum_duplicates()
            coo.eliminate_zeros()
            invalid = first_true(~(np.abs(coo.data) < MAX_VALUE))
            if invalid is not None:
                row, value = rows.start + coo.row[invalid] + 1, coo.data[invalid]
                raise DataError(f"{source_name}: row {row} has {value}; expected a number")
            columns = self._group_by_field(coo.row, None, coo.col.astype(np.int64), coo.data)
            yield Block(f"{source_name}: row", np.arange(rows.start, rows.stop) + 1, columns)

    def _parse_entries(
        self, text: TextReader, tokens: _Tokens, has_fields: bool
    ) -> dict[str, Cells]:
        entries = tokens.entries
        parts = pc.extract_regex(entries.texts, _ENTRY).flatten()
        fields, ids, values = (part.fill_null("") for part in parts)
        values = pc.replace_substring(pc.if_else(is_empty(values), "nan", values), ",", ".")
        values = values.cast(pa.float64()).to_numpy()
        is_invalid = ~(np.abs(values) < MAX_VALUE) | (is_empty(fields) == has_fields)
        invalid = first_true(is_invalid[entries.codes])
        if invalid is not None:
            entry = entries.texts[entries.codes[invalid]].as_py()
            form = "field:id:value" if has_fields else "id:value"
            line_number = tokens.line_numbers[tokens.entry_rows[invalid]]
            raise text.line_error(line_number, f"has the entry {entry[:40]!r}; expected {form}")

        def integers(texts: pa.Array) -> np.ndarray:
            return texts.cast(pa.int64()).to_numpy()[entries.codes]

        entry_fields = integers(fields) if has_fields else None
        return self._group_by_field(
            tokens.entry_rows, entry_fields, integers(ids), values[entries.codes]
        )

    def _group_by_field(
        self, rows: np.ndarray, fields: np.ndarray | None, ids: np.ndarray, values: np.ndarray
    ) -> dict[str, Cells]:
        """Returns a column for each field. Each argument has an element for each entry."""
        if fields is None:
            if self.cuts is None:
                self.cuts = _infer_cuts(rows, ids)
            fields = np.searchsorted(self.cuts, ids, side="right")
        # NumPy sorts small integer types by radix, which is faster.
        order = np.argsort(fields.astype(np.min_scalar_type(fields.max(initial=0))), kind="stable")
        starts = np.flatnonzero(np.diff(fields[order], prepend=-1))
        ends = np.append(starts[1:], len(order))
        names = [f"field {field}" for field in fields[order[starts]]]
        columns = {}
        for key, position in self._selector.select(names).items():
            entries = order[starts[position] : ends[position]]
            distinct, codes = dictionary_encode(pa.array(ids[entries]))
            texts, weights = distinct.cast(pa.large_string()), values[entries].astype(np.float32)
            columns[key] = Cells(texts, codes, rows[entries], weights, is_list=True)
        return columns


def _clean_lines(chunk: str) -> pa.Array:
    lines = pc.split_pattern(pa.array([chunk]), "\n").values
    for trigger, (pattern, replacement) in _CLEAN_UPS.items():
        if trigger in chunk:
            lines = pc.replace_substring_regex(lines, pattern, replacement)
    return pc.utf8_trim_whitespace(lines)


def _head_lines(text: TextReader) -> list[str]:
    """Returns the file's first lines, cleaned, without the empty ones."""
    return [line for line in _clean_lines("".join(text.head)).to_pylist() if line]


def _tokenize(first_line: int, chunk: str, has_labels: bool) -> _Tokens:
    lines = _clean_lines(chunk)
    is_row = ~is_empty(lines)
    if not has_labels:  # an empty line is then a row without entries, but a comment is not
        is_row |= np.array([not line.strip() for line in chunk.split("\n")])
    tokens = pc.utf8_split_whitespace(lines.filter(is_row))
    first_tokens = pc.list_element(tokens, 0)
    is_label = ~matches(first_tokens, ":")
    labels = None
    if (is_label & ~is_empty(first_tokens)).any():
        labels = Cells.from_texts(pc.if_else(is_label, first_tokens, ""))
    is_entry = np.ones(len(tokens.values), bool)
    is_entry[tokens.offsets.to_numpy()[:-1][is_label]] = False
    return _Tokens(
        line_numbers=first_line + np.flatnonzero(is_row),
        labels=labels,
        entries=Cells.from_texts(tokens.values.filter(is_entry)),
        entry_rows=pc.list_parent_indices(tokens).to_numpy()[is_entry],
    )


def _infer_cuts(rows: np.ndarray, ids: np.ndarray) -> list[int]:
    """Finds the fewest boundaries that separate every two ids of a row, as one-hot columns would.

    If that takes far more fields than a row has entries, the ids are a bag, and form one field.
    """
    order = np.lexsort((ids, rows))
    rows, ids = rows[order], ids[order]
    # Each two neighbouring ids of a row are an interval (low, high] that needs a boundary.
    is_interval = (rows[1:] == rows[:-1]) & (ids[1:] > ids[:-1])
    low, high = ids[:-1][is_interval], ids[1:][is_interval]
    cuts: list[int] = []
    max_fields = min(MAX_INFERRED_FIELDS, 2 * int(np.bincount(rows).max(initial=0)))
    while len(high):  # greedily, at the end of the interval that ends first
        cut = int(high.min())
        cuts.append(cut)
        if len(cuts) >= max_fields:
            return []
        is_uncut = low >= cut
        low, high = low[is_uncut], high[is_uncut]
    return cuts

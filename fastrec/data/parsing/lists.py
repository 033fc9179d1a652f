"""Splits cells that hold several values, like `Action|Comedy` or `['Action', 'Comedy']`."""

import ast
import contextlib
import itertools
import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastrec.data.io.cells import Cells
from fastrec.data.utils.arrays import concat_ranges, exclusive_cumsum
from fastrec.data.utils.strings import any_contains, any_has_byte, is_empty, matches

DEFAULT_SEPARATOR = "|"
OTHER_SEPARATORS = "^;,"

_OPENING_BRACKETS = b"[{("
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_BARE = r"""[^][,'"{}\s][^][,{}]*"""
_LIST_ITEMS = rf"(?:{_QUOTED}|{_BARE}|[,\s])*"
_SET_ITEMS = rf"""(?:{_QUOTED}|[^][:'"{{}}])*"""  # a colon would make it an object
_TUPLE_ITEMS = rf"(?:(?:{_QUOTED}|[-\d.e]+), *)+(?:{_QUOTED}|[-\d.e]+)?"
# A list as JSON, Python, NumPy or Spark write it, a set as Python or PostgreSQL do, or a tuple.
_LITERAL = rf"^(?:\[{_LIST_ITEMS}\]|\{{{_SET_ITEMS}\}}|\((?:{_TUPLE_ITEMS})?\))$"
_NUMPY_SCALAR = rf"np\.\w+\(({_QUOTED}|[^()]*)\)"  # as in [np.int64(1), np.int64(2)]
_ITEM = re.compile(rf"({_QUOTED})|({_BARE})")


def is_literal(texts: pa.Array) -> np.ndarray:
    """Marks the texts that are a list, set or tuple in brackets."""
    if not any_has_byte(texts, _OPENING_BRACKETS):
        return np.zeros(len(texts), bool)
    return matches(pc.replace_substring_regex(texts, _NUMPY_SCALAR, r"\1"), _LITERAL)


def candidate_separators(texts: pa.Array) -> list[str]:
    """Returns what may separate the values in these cells. Only a single candidate is decisive."""
    texts = texts.filter(~is_literal(texts))
    if any_contains(texts, DEFAULT_SEPARATOR):
        return [DEFAULT_SEPARATOR]
    others = [separator for separator in OTHER_SEPARATORS if any_contains(texts, separator)]
    if others:
        return others
    if matches(texts, r"\w ?[/\\#~*+:&\t\n] ?\w").any():  # an unusual mark between two words
        return []
    return [" " if any_contains(texts, " ") else DEFAULT_SEPARATOR]


def split(cells: Cells, separator: str, parse_literals: bool) -> Cells:
    """Returns an entry for each value. Text among typed lists is split as it would be alone."""
    texts = cells.texts
    if cells.is_list and not any_has_byte(texts, separator.encode() + _OPENING_BRACKETS):
        return cells
    # Each distinct text is split once: text t has `counts[t]` of the `values`, from `starts[t]`.
    if separator == " ":
        lists = pc.utf8_split_whitespace(texts)
    else:
        lists = pc.split_pattern(texts, separator)
    values = lists.flatten()
    counts = pc.list_value_length(lists).to_numpy().copy()
    starts = exclusive_cumsum(counts)
    if not cells.is_list:  # an empty cell is an empty list
        counts[is_empty(texts)] = 0
    literal = is_literal(texts) if parse_literals else np.zeros(len(texts), bool)
    if literal.any():
        items = [_parse_literal(text) for text in texts.filter(literal).to_pylist()]
        counts[literal] = list(map(len, items))
        starts[literal] = len(values) + exclusive_cumsum(counts[literal])
        encoded = [item.encode(errors="ignore") for item in itertools.chain.from_iterable(items)]
        values = pa.concat_arrays([values, pa.array(encoded, values.type)])
    elements = Cells.from_texts(values.take(concat_ranges(starts, counts)))
    # Each entry is then expanded into the elements of its text.
    entries = concat_ranges(exclusive_cumsum(counts)[cells.codes], counts[cells.codes])
    return Cells(
        elements.texts,
        elements.codes[entries],
        rows=np.repeat(cells.entry_rows(), counts[cells.codes]),
        # The type of a text says nothing about the values written in it.
        declared_type=cells.declared_type if cells.is_list else "",
        is_list=True,
    )


def vector_lengths(rows: np.ndarray, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the length of each row's list of numbers, and the numbers in those lists.

    The arguments have an element for each entry. A lone NaN is a missing list, of length 0.
    """
    lengths = np.bincount(rows)
    is_missing = (lengths == 1) & (np.bincount(rows, np.isnan(numbers)) == 1)
    return np.where(is_missing, 0, lengths), numbers[~is_missing[rows]]


def _parse_literal(literal: str) -> list[str]:
    items = []
    for quoted, bare in _ITEM.findall(re.sub(_NUMPY_SCALAR, r"\1", literal[1:-1])):
        if quoted:
            items.append(_unquote(quoted))
        elif "," not in literal and re.fullmatch(r"(?:[-+\d.eE\s]|nan)+", bare):
            items += bare.split()  # NumPy separates numbers by spaces
        else:
            items.append(bare)
    return items


def _unquote(quoted: str) -> str:
    if "\\" in quoted:
        for unescape in (json.loads, ast.literal_eval):
            with contextlib.suppress(SyntaxError, ValueError):
                return unescape(quoted)
    return quoted[1:-1]

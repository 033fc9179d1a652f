"""Cells that hold several values, like `Action|Comedy` or `['Action', 'Comedy']`."""

import ast
import contextlib
import itertools
import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastrec.data.arrays import ranges
from fastrec.data.io.cells import Cells, blank, has_bytes, matching

USUAL_SEPARATOR = "|"
OTHER_SEPARATORS = "^;,"

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_BARE = r"""[^][,'"{}\s][^][,{}]*"""
_ITEMS = rf"(?:{_QUOTED}|{_BARE}|[,\s])*"
_PLAIN_ITEMS = rf"""(?:{_QUOTED}|[^][:'"{{}}])*"""  # a colon would make it an object
_TUPLE_ITEMS = rf"(?:(?:{_QUOTED}|[-\d.e]+), *)+(?:{_QUOTED}|[-\d.e]+)?"
# A list as JSON, Python, NumPy or Spark write it, a set as Python or PostgreSQL do, or a tuple.
_LITERAL = rf"^(?:\[{_ITEMS}\]|\{{{_PLAIN_ITEMS}\}}|\((?:{_TUPLE_ITEMS})?\))$"
_NUMPY_SCALAR = rf"np\.\w+\(({_QUOTED}|[^()]*)\)"  # as in [np.int64(1), np.int64(2)]
_ITEM = re.compile(rf"({_QUOTED})|({_BARE})")


def is_literal(texts: pa.Array) -> np.ndarray:
    if not has_bytes(texts, b"[{("):
        return np.zeros(len(texts), bool)
    return matching(pc.replace_substring_regex(texts, _NUMPY_SCALAR, r"\1"), _LITERAL)


def possible_separators(texts: pa.Array) -> list[str]:
    """What may part the values of these cells. Unless there is just one, they are ambiguous."""
    texts = texts.filter(~is_literal(texts))

    def occurs(separator: str) -> bool:
        return bool(pc.any(pc.match_substring(texts, separator)).as_py())

    if occurs(USUAL_SEPARATOR):
        return [USUAL_SEPARATOR]
    if found := list(filter(occurs, OTHER_SEPARATORS)):
        return found
    if matching(texts, r"\w ?[/\\#~*+:&\t\n] ?\w").any():
        return []
    return [" " if occurs(" ") else USUAL_SEPARATOR]


def split(cells: Cells, separator: str, literals: bool = True) -> Cells:
    """An entry for each value. Text among typed lists is split as it would be alone."""
    texts = cells.texts
    if cells.listed and not has_bytes(texts, separator.encode() + b"[{("):
        return cells
    if separator == " ":
        lists = pc.utf8_split_whitespace(texts)
    else:
        lists = pc.split_pattern(texts, separator)
    counts, values = pc.list_value_length(lists).to_numpy(), lists.flatten()
    starts = np.cumsum(counts) - counts
    counts = np.where(blank(texts) & (not cells.listed), 0, counts)
    if literals and (literal := is_literal(texts)).any():
        items = [_items(text) for text in texts.filter(literal).to_pylist()]
        counts[literal] = list(map(len, items))
        starts[literal] = len(values) + np.cumsum(counts[literal]) - counts[literal]
        encoded = [item.encode(errors="ignore") for item in itertools.chain.from_iterable(items)]
        values = pa.concat_arrays([values, pa.array(encoded, values.type)])
    declared = cells.declared if cells.listed else ""  # a type of the elements, not of a text
    used = Cells.of(values.take(ranges(starts, counts)))
    entries = ranges((np.cumsum(counts) - counts)[cells.codes], counts[cells.codes])
    rows = np.repeat(cells.entry_rows(), counts[cells.codes])
    return Cells(used.texts, used.codes[entries], rows, declared=declared, listed=True)


def _items(literal: str) -> list[str]:
    items = []
    for quoted, bare in _ITEM.findall(re.sub(_NUMPY_SCALAR, r"\1", literal[1:-1])):
        if quoted:
            items.append(_unescaped(quoted))
        elif "," not in literal and re.fullmatch(r"(?:[-+\d.eE\s]|nan)+", bare):
            items += bare.split()  # NumPy parts numbers by spaces
        else:
            items.append(bare)
    return items


def _unescaped(quoted: str) -> str:
    if "\\" in quoted:
        for read in (json.loads, ast.literal_eval):
            with contextlib.suppress(SyntaxError, ValueError):
                return read(quoted)
    return quoted[1:-1]

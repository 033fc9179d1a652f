"""Text as numbers, with a decimal point or a decimal comma, and with or without thousands marks."""

import decimal
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastrec.data.io.cells import Cells, blank, has_bytes, matching, replaced
from fastrec.data.packed import pack

OTHER_MARK = {".": ",", ",": "."}
_SPACES = r" '\x{a0}\x{2019}\x{202f}"  # which only ever part thousands
_PLAIN_BYTES = b"0123456789.eE+-"
_CANONICAL_STEPS = [
    (r"^\+", ""),
    (r"^(-?)\.", r"\10."),
    (r"\.0*$", ""),
    (r"^([^eE]*\.\d*[1-9])0+$", r"\1"),
    (r"^-0$", "0"),
]
_EXPONENT = r"^[-+]?\d+(?:\.\d*[eE]\+?|[eE]\+)\d{1,3}$"  # not 12e3, which may be a hexadecimal id


def _style(point: str) -> str:
    """The numbers that can be written with `point` as the decimal mark."""
    plain = rf"(?:\d+[{point}]?\d*|[{point}]\d+)(?:[eE][-+]?\d+)?"
    grouped = rf"[1-9]\d{{0,2}}(?:[{OTHER_MARK[point]}{_SPACES}]\d{{3}})+(?:[{point}]\d*)?"
    return f"^[-+]?(?:{plain}|{grouped})$"


_STYLES = {mark: _style(mark) for mark in OTHER_MARK}
# What a person takes for a number, with its unit. Versions and IP addresses are left out.
_NUMBER_LIKE = r"^[-+(−]?[$€£¥]? ?\d[\d.,' \x{a0}\x{202f}]*(?:[eE][-+]?\d+)? ?[%$€£¥)]?$"
_VERSION = r"^\d+(\.\d{1,2}){2}|^\d+(\.\d+){3}$"


class Marks(NamedTuple):
    """What is known of a column's decimal mark and thousands mark. Either may be unknown."""

    decimal: str = ""
    thousands: str = ""

    @classmethod
    def of(cls, decimal_mark: str) -> "Marks":
        return cls(decimal_mark, OTHER_MARK[decimal_mark])


class Numbers(NamedTuple):
    """Each array has an element for each text."""

    plain: pa.Array  # a number is rewritten like -1234.5, and any other text is left as it was
    values: np.ndarray  # NaN where there is no number
    ambiguous: np.ndarray  # such as 1,234, where nothing shows what the mark is


def _containing(texts: pa.Array, mark: str) -> np.ndarray:
    if not has_bytes(texts, mark.encode()):
        return np.zeros(len(texts), bool)
    return pc.match_substring(texts, mark).to_numpy(zero_copy_only=False)


def _styles(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Which texts can be numbers with a decimal point, and which with a decimal comma."""
    with_point = matching(texts, _STYLES["."])
    if not has_bytes(texts, b".,"):
        return with_point, with_point
    return with_point, matching(texts, _STYLES[","])


def either_style(texts: pa.Array) -> np.ndarray:
    """Which texts are one number with a decimal point, and another with a decimal comma."""
    return matching(texts, r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$")


def proven_marks(blocks: Iterable[pa.Array]) -> Marks | None:
    """The marks of a column in which some number, like 0.5 or 1.234,5, can be read in one way."""
    for texts in (part for block in blocks for part in (block[:1000], block[1000:])):
        if has_bytes(texts, b".,"):
            with_point, with_comma = _styles(texts)
            by_point, by_comma = (with_point & ~with_comma).any(), (with_comma & ~with_point).any()
            if by_point or by_comma:
                return Marks() if by_point and by_comma else Marks.of("." if by_point else ",")
    return None


def _plain_values(texts: pa.Array, find_marks: Callable[[], Marks]) -> np.ndarray | None:
    """The numbers, if all filled cells are written like -1234.5. This needs no pattern."""
    text = pack(texts)[0].tobytes()
    if text.translate(None, _PLAIN_BYTES):
        return None
    if b"." in text and find_marks().decimal != ".":
        return None
    filled, values = ~blank(texts), np.full(len(texts), np.nan)
    try:
        values[filled] = texts.filter(filled).cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None
    values[np.isinf(values)] = np.nan
    return values


def parse(texts: pa.Array, find_marks: Callable[[], Marks]) -> Numbers:
    """`find_marks` is only called if some number may need them."""
    if (values := _plain_values(texts, find_marks)) is not None:
        return Numbers(texts, values, np.zeros(len(texts), bool))
    with_point, with_comma = _styles(texts)
    points, commas = _containing(texts, "."), _containing(texts, ",")
    ambiguous = with_point & with_comma & (points | commas)
    with_comma = with_comma & ~with_point
    if ambiguous.any():
        marks = find_marks()
        as_point = points if marks.decimal == "." else np.zeros_like(points)
        as_comma = commas if marks.decimal == "," else np.zeros_like(points)
        as_point = ambiguous & (as_point | commas & (marks.thousands == ","))
        as_comma = ambiguous & (as_comma | points & (marks.thousands == "."))
        with_point, with_comma = with_point & ~ambiguous | as_point, with_comma | as_comma
        ambiguous &= ~(as_point | as_comma)
    plain = texts
    if with_comma.any():
        bare = pc.replace_substring_regex(texts.filter(with_comma), f"[.{_SPACES}]", "")
        plain = replaced(plain, with_comma, pc.replace_substring(bare, ",", "."))
    if has_bytes(texts, b", '\xc2\xe2"):
        bare = pc.replace_substring_regex(texts.filter(with_point), f"[,{_SPACES}]", "")
        plain = replaced(plain, with_point, bare)
    is_number, values = with_point | with_comma, np.full(len(texts), np.nan)
    values[is_number] = plain.filter(is_number).cast(pa.float64()).to_numpy()
    values[np.isinf(values)] = np.nan
    return Numbers(plain, values, ambiguous)


def number_like(texts: pa.Array) -> np.ndarray:
    return matching(texts, _NUMBER_LIKE) & ~matching(texts, _VERSION)


def canonical(numbers: Numbers, may_be_hexadecimal: bool = True) -> pa.Array:
    """One spelling for each number: 101 for 101.000, +101 and 1.01E+2. Leading zeros stay, and so
    does 12e3 if it `may_be_hexadecimal`."""
    plain = numbers.plain
    if not has_bytes(plain, b".+-" if may_be_hexadecimal else b".+-eE"):
        return plain
    odd = np.isfinite(numbers.values) & ~matching(plain, r"^(?:\d+|-0*[1-9]\d*)$")
    texts = plain.filter(odd)
    scientific = matching(texts, r"[.+].*[eE]|[eE][-+]" if may_be_hexadecimal else "[eE]")
    scientific &= ~matching(texts, r"[eE][-+]?\d{3}")
    expanded = [f"{decimal.Decimal(x):f}" for x in texts.filter(scientific).to_pylist()]
    texts = replaced(texts, scientific, expanded)
    for pattern, kept in _CANONICAL_STEPS:
        texts = pc.replace_substring_regex(texts, pattern, kept)
    return replaced(plain, odd, texts)


def rounded(cells: Cells, numbers: Numbers) -> np.ndarray:
    """Which whole numbers have lost digits on their way through a float, as 1.23457E+17 has."""
    size = np.abs(np.nan_to_num(numbers.values))
    if cells.declared in ("float32", "float64"):
        return size >= (2**24 if cells.declared == "float32" else 2**53)
    if size.max(initial=0) < 1e5 or not has_bytes(numbers.plain, b".+"):
        return np.zeros(len(size), bool)
    found = (size >= 2**53) & matching(numbers.plain, rf"^[-+]?\d+\.0*$|{_EXPONENT}")
    scientific = matching(numbers.plain, _EXPONENT)
    mantissas = pc.replace_substring_regex(
        numbers.plain.filter(scientific), r"[0.]*[eE].*|[-+.]", ""
    )
    digits, size = pc.binary_length(mantissas).to_numpy(), size[scientific]
    # R writes an exact 100000 as 1e+05, and a spreadsheet shortens numbers from 12 digits on.
    is_short = size >= 10.0 ** np.minimum(digits, 300)
    found[scientific] |= is_short & ((digits > 3) | (size >= 1e11))
    return found

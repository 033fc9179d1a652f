"""Parses numbers with a decimal point or a decimal comma, with or without thousands separators."""

import decimal
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastrec.data.io.cells import FLOAT_TYPES, DeclaredType
from fastrec.data.utils.arrays import to_buffers
from fastrec.data.utils.strings import any_has_byte, is_empty, matches, replace_where

_OTHER_MARK = {".": ",", ",": "."}
_GROUPING = r" '\x{a0}\x{2019}\x{202f}"  # spaces and apostrophes, which only separate thousands
_GROUPING_BYTES = b" '\xc2\xe2"  # the first byte of each of those in UTF-8
_PLAIN_BYTES = b"0123456789.eE+-"
_CANONICAL_REPLACEMENTS = {
    r"^\+": "",  # +1 is 1
    r"^(-?)\.": r"\10.",  # .5 is 0.5
    r"\.0*$": "",  # 1.00 is 1
    r"^([^eE]*\.\d*[1-9])0+$": r"\1",  # 1.50 is 1.5
    r"^-0$": "0",
}
_SCIENTIFIC = r"^[-+]?\d+(?:\.\d*[eE]\+?|[eE]\+)\d{1,3}$"  # not 12e3, which may be hexadecimal
# What a person takes for a number, with its unit. Versions and IP addresses are left out.
_NUMBER_LIKE = r"^[-+(−]?[$€£¥]? ?\d[\d.,' \x{a0}\x{202f}]*(?:[eE][-+]?\d+)? ?[%$€£¥)]?$"
_VERSION = r"^\d+(\.\d{1,2}){2}|^\d+(\.\d+){3}$"


def _number_pattern(decimal_mark: str) -> str:
    """Returns the pattern of the numbers that can be written with this decimal mark."""
    point, thousands = f"[{decimal_mark}]", f"[{_OTHER_MARK[decimal_mark]}{_GROUPING}]"
    ungrouped = rf"(?:\d+{point}?\d*|{point}\d+)(?:[eE][-+]?\d+)?"
    grouped = rf"[1-9]\d{{0,2}}(?:{thousands}\d{{3}})+(?:{point}\d*)?"
    return f"^[-+]?(?:{ungrouped}|{grouped})$"


_POINT_NUMBER, _COMMA_NUMBER = _number_pattern("."), _number_pattern(",")


class NumberFormat(NamedTuple):
    """A column's decimal mark and thousands separator. Each is empty if it is unknown."""

    decimal: str = ""
    thousands: str = ""

    @classmethod
    def with_decimal(cls, decimal_mark: str) -> "NumberFormat":
        return cls(decimal_mark, _OTHER_MARK[decimal_mark])


class ParsedNumbers(NamedTuple):
    """Each array has an element for each text."""

    plain: pa.Array  # a number is rewritten like -1234.5, and any other text is left as it was
    values: np.ndarray  # NaN where there is no number
    ambiguous: np.ndarray  # marks texts like 1,234, if the format that decides them is unknown


def parse(texts: pa.Array, get_format: Callable[[], NumberFormat]) -> ParsedNumbers:
    """Parses the texts. `get_format` may scan a column, so it is only called if needed."""
    values = _parse_plain(texts, get_format)
    if values is not None:
        return ParsedNumbers(texts, values, np.zeros(len(texts), bool))
    fits_point, fits_comma = _fitting_formats(texts)
    has_point, has_comma = _contains(texts, "."), _contains(texts, ",")
    ambiguous = fits_point & fits_comma & (has_point | has_comma)
    point_is_decimal = fits_point & ~ambiguous
    comma_is_decimal = fits_comma & ~fits_point
    if ambiguous.any():
        known = get_format()
        by_point = (has_point & (known.decimal == ".")) | (has_comma & (known.thousands == ","))
        by_comma = (has_comma & (known.decimal == ",")) | (has_point & (known.thousands == "."))
        point_is_decimal |= ambiguous & by_point
        comma_is_decimal |= ambiguous & by_comma
        ambiguous &= ~(by_point | by_comma)
    plain = texts
    if comma_is_decimal.any():
        ungrouped = pc.replace_substring_regex(
            texts.filter(comma_is_decimal), f"[.{_GROUPING}]", ""
        )
        plain = replace_where(plain, comma_is_decimal, pc.replace_substring(ungrouped, ",", "."))
    if any_has_byte(texts, b"," + _GROUPING_BYTES):
        ungrouped = pc.replace_substring_regex(
            texts.filter(point_is_decimal), f"[,{_GROUPING}]", ""
        )
        plain = replace_where(plain, point_is_decimal, ungrouped)
    values = _cast_to_floats(plain, point_is_decimal | comma_is_decimal)
    return ParsedNumbers(plain, values, ambiguous)


def detect_format(blocks: Iterable[pa.Array]) -> NumberFormat | None:
    """Finds the format from numbers that fit only one, like 0.5 or 1.234,5.

    Returns None if there is no such number, and an unknown format if there are both kinds.
    """
    for block in blocks:
        for texts in (block[:1000], block[1000:]):  # the first few usually decide
            if not any_has_byte(texts, b".,"):
                continue
            fits_point, fits_comma = _fitting_formats(texts)
            needs_point = (fits_point & ~fits_comma).any()
            needs_comma = (fits_comma & ~fits_point).any()
            if needs_point and needs_comma:
                return NumberFormat()
            if needs_point or needs_comma:
                return NumberFormat.with_decimal("." if needs_point else ",")
    return None


def fits_both_formats(texts: pa.Array) -> np.ndarray:
    """Marks texts like 1,234, which have one value in each format."""
    return matches(texts, r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$")


def looks_like_number(texts: pa.Array) -> np.ndarray:
    """Marks what a person would take for a number, even with a unit, like $5 or 12%."""
    return matches(texts, _NUMBER_LIKE) & ~matches(texts, _VERSION)


def canonical(numbers: ParsedNumbers, may_be_hexadecimal: bool = True) -> pa.Array:
    """Returns one spelling for each number: 101 for 101.000, +101 and 1.01E+2.

    Leading zeros stay, and so does 12e3 if it `may_be_hexadecimal`.
    """
    plain = numbers.plain
    if not any_has_byte(plain, b".+-" if may_be_hexadecimal else b".+-eE"):
        return plain
    to_rewrite = np.isfinite(numbers.values) & ~matches(plain, r"^(?:\d+|-0*[1-9]\d*)$")
    texts = plain.filter(to_rewrite)
    scientific = matches(texts, r"[.+].*[eE]|[eE][-+]" if may_be_hexadecimal else "[eE]")
    scientific &= ~matches(texts, r"[eE][-+]?\d{3}")  # which would expand to hundreds of digits
    expanded = [f"{decimal.Decimal(x):f}" for x in texts.filter(scientific).to_pylist()]
    texts = replace_where(texts, scientific, expanded)
    for pattern, replacement in _CANONICAL_REPLACEMENTS.items():
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    return replace_where(plain, to_rewrite, texts)


def lost_precision(numbers: ParsedNumbers, declared_type: DeclaredType) -> np.ndarray:
    """Marks whole numbers that have lost digits on their way through a float, like 1.23457E+17."""
    size = np.abs(np.nan_to_num(numbers.values))
    if declared_type in FLOAT_TYPES:
        return size >= (2**24 if declared_type == "float32" else 2**53)
    if size.max(initial=0) < 1e5 or not any_has_byte(numbers.plain, b".+"):
        return np.zeros(len(size), bool)
    is_rounded = (size >= 2**53) & matches(numbers.plain, rf"^[-+]?\d+\.0*$|{_SCIENTIFIC}")
    scientific = matches(numbers.plain, _SCIENTIFIC)
    mantissas = pc.replace_substring_regex(
        numbers.plain.filter(scientific), r"[0.]*[eE].*|[-+.]", ""
    )
    digits, size = pc.binary_length(mantissas).to_numpy(), size[scientific]
    omits_digits = size >= 10.0 ** np.minimum(digits, 300)
    # R writes an exact 100000 as 1e+05, and a spreadsheet shortens numbers from 12 digits on.
    is_rounded[scientific] |= omits_digits & ((digits > 3) | (size >= 1e11))
    return is_rounded


def _parse_plain(texts: pa.Array, get_format: Callable[[], NumberFormat]) -> np.ndarray | None:
    """Parses without any pattern if all filled cells are like -1234.5, or else returns None."""
    data = to_buffers(texts).data.tobytes()
    if data.translate(None, _PLAIN_BYTES):
        return None
    if b"." in data and get_format().decimal != ".":
        return None
    try:
        return _cast_to_floats(texts, ~is_empty(texts))
    except pa.ArrowInvalid:
        return None


def _cast_to_floats(texts: pa.Array, is_number: np.ndarray) -> np.ndarray:
    """Casts the marked texts. The others, and any that overflow, give NaN."""
    values = np.full(len(texts), np.nan)
    values[is_number] = texts.filter(is_number).cast(pa.float64()).to_numpy()
    values[np.isinf(values)] = np.nan
    return values


def _contains(texts: pa.Array, mark: str) -> np.ndarray:
    if not any_has_byte(texts, mark.encode()):
        return np.zeros(len(texts), bool)
    return pc.match_substring(texts, mark).to_numpy(zero_copy_only=False)


def _fitting_formats(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Marks the texts that can be numbers with a decimal point, and those with a decimal comma."""
    fits_point = matches(texts, _POINT_NUMBER)
    if not any_has_byte(texts, b".,"):
        return fits_point, fits_point
    return fits_point, matches(texts, _COMMA_NUMBER)

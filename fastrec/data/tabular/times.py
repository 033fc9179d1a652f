"""Text as instants, in seconds since 1970. A time without a zone counts as UTC."""

import contextlib
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastrec.data.io.cells import blank, dictionary_encoded, has_bytes, matching
from fastrec.data.options import DATE_ORDERS

HOUR, DAY = 3600, 86400
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_PART = rf"\d{{1,4}}|(?:{'|'.join(_MONTHS)})[a-z]{{0,6}}"
_DATE = rf"(?P<a>{_PART})(?P<mark>[-/. ]) ?(?P<b>{_PART})[-/., ] ?(?P<c>\d{{1,4}})"
_CLOCK = r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
_ZONE = r"(?P<half>[ap]m)? ?(?:z|utc|gmt)?(?P<offset>[-+]\d\d(?::?\d\d)?)?"
_INSTANT = rf"(?i)^(?:{_DATE}(?:$|t|,? ))?(?:{_CLOCK}[ \x{{202f}}]?{_ZONE})?$"
_ISO = r"^\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d[\d:.]*(Z|[-+][\d:]+)?)?$"


class Instants(NamedTuple):
    seconds: np.ndarray  # to the millisecond; NaN where there is no instant
    ambiguous: np.ndarray  # such as 3/1/2024, where nothing shows which number is the month


def parse(texts: pa.Array, find_order: Callable[[], str]) -> Instants:
    """A time of day alone is on 1 January 1970. `find_order` is only called if a date needs it."""
    seconds, ambiguous = np.full(len(texts), np.nan), np.zeros(len(texts), bool)
    if not has_bytes(texts, b"-/. :"):
        return Instants(seconds, ambiguous)
    iso = matching(texts, _ISO)
    if iso.any():  # Arrow reads these far more quickly, if they all have a zone or all have none
        own = texts.filter(iso)
        zone = "UTC" if re.fullmatch(_ISO, own[0].as_py())[1] else None  # type: ignore[index]
        with contextlib.suppress(pa.ArrowInvalid):
            nanoseconds = own.cast(pa.timestamp("ns", zone)).cast(pa.int64()).to_numpy()
            seconds[iso] = nanoseconds // 10**6 / 1000
    others = np.isnan(seconds) & ~blank(texts)
    if others.any():
        others[others] = matching(texts.filter(others), _INSTANT)
    if others.any():
        parts = _parts(texts.filter(others))
        by_order = _days_by_order(parts)
        days = np.fmin.reduce(by_order)
        unsure = days < np.fmax.reduce(by_order)
        if unsure.any():
            order = find_order()
            days[unsure] = by_order[DATE_ORDERS.index(order), unsure] if order else np.nan
        days[blank(parts["a"])] = 0
        seconds[others] = (days * DAY * 1000 + _milliseconds(parts)) / 1000
        ambiguous[others] = unsure & np.isnan(days)
    return Instants(seconds, ambiguous)


def possible_orders(blocks: Iterable[pa.Array]) -> list[str]:
    """The orders of day, month and year that fit all of a column's dates like 3/1/2024."""
    possible = np.ones(len(DATE_ORDERS), bool)
    for texts in blocks:
        open_order = texts.filter(matching(texts, r"^\d\d?[-/]\d\d?[-/]\d\d"))
        valid = ~np.isnan(_days_by_order(_parts(open_order)))
        possible &= valid[:, valid.any(0)].all(1)
        if possible.sum() <= 1:
            break
    return [order for order, fits in zip(DATE_ORDERS, possible, strict=True) if fits]


def canonical(seconds: np.ndarray) -> pa.Array:
    """One spelling for each instant, and an empty text where there is none."""
    milliseconds = np.rint(np.nan_to_num(seconds) * 1000).astype(np.int64)
    stamps = pa.array(milliseconds, pa.timestamp("ms"), mask=np.isnan(seconds))
    return stamps.cast(pa.large_string()).fill_null("")


def from_avazu(texts: pa.Array) -> pa.Array:
    """Rewrites Avazu's YYMMDDHH as ISO 8601."""
    pattern = r"^(\d\d)(\d\d)(\d\d)(\d\d)(?:\.0+)?$"
    return pc.replace_substring_regex(texts, pattern, r"20\1-\2-\3 \4:00")


def _parts(texts: pa.Array) -> dict[str, pa.Array]:
    found = pc.extract_regex(texts, _INSTANT)
    return {x.name: part.fill_null("") for x, part in zip(found.type, found.flatten(), strict=True)}


def _mapped(texts: pa.Array, convert: Callable[[str], float]) -> np.ndarray:
    """A part of an instant has few distinct values, so Python can convert them."""
    distinct, codes = dictionary_encoded(pc.utf8_lower(texts))
    return np.array([convert(text) for text in distinct.to_pylist()], np.float64)[codes]


def _days_by_order(parts: dict[str, pa.Array]) -> np.ndarray:
    """`[orders, texts]`: the days since 1970 in each of `DATE_ORDERS`, or NaN if it cannot be."""
    a, b, c = parts["a"], parts["b"], parts["c"]
    mark = parts["mark"].to_numpy(zero_copy_only=False)
    named = matching(a, r"^\D") | matching(b, r"^\D")
    # Numbers with two-digit years could be versions or codes, unless they have slashes.
    short_year = named | (mark == "/")

    def days(year: pa.Array, month: pa.Array, day: pa.Array, short_year: np.ndarray) -> np.ndarray:
        years, months, days = _mapped(year, _year), _mapped(month, _month), _mapped(day, _day)
        valid = np.isfinite(years + months + days) & (named | (mark != " "))
        valid &= short_year | (pc.binary_length(year).to_numpy() == 4)
        month_start = np.where(valid, (years - 1970) * 12 + months - 1, 0).astype("datetime64[M]")
        first, end = (x.astype("datetime64[D]").astype(int) for x in (month_start, month_start + 1))
        return np.where(valid & (days <= end - first), first + days - 1, np.nan)

    orders = {
        "dmy": days(c, b, a, short_year),
        "mdy": np.where((mark == ".") & ~named, np.nan, days(c, a, b, short_year)),
        "ymd": days(a, b, c, short_year & ~named),
    }
    return np.stack([orders[order] for order in DATE_ORDERS])


def _year(text: str) -> float:
    if not text.isdigit() or len(text) not in (2, 4):
        return np.nan
    return int(text) if len(text) == 4 else int(text) + (2000 if int(text) < 69 else 1900)


def _month(text: str) -> float:
    if text[:3] in _MONTHS:
        return _MONTHS.index(text[:3]) + 1
    return _day(text) if _day(text) <= 12 else np.nan


def _day(text: str) -> float:
    return int(text) if text.isdigit() and len(text) <= 2 and int(text) > 0 else np.nan


def _milliseconds(parts: dict[str, pa.Array]) -> np.ndarray:
    """Since the date's midnight in UTC."""

    def number(name: str, limit: int) -> np.ndarray:
        return _mapped(parts[name], lambda x: int(x or 0) if int(x or 0) <= limit else np.nan)

    def offset(text: str) -> float:
        digits = text[1:].replace(":", "").ljust(4, "0")
        return (-1 if text.startswith("-") else 1) * (int(digits[:2]) * 60 + int(digits[2:]))

    half = _mapped(parts["half"], lambda text: {"am": 0, "pm": 12}.get(text, np.nan))
    hours = np.where(np.isnan(half), number("hour", 23), number("hour", 12) % 12 + half)
    minutes = hours * 60 + number("minute", 59) - _mapped(parts["offset"], offset)
    thousandths = pc.utf8_slice_codeunits(parts["fraction"], 0, 3)
    fraction = _mapped(thousandths, lambda text: int(text.ljust(3, "0")))
    return (minutes * 60 + number("second", 60)) * 1000 + fraction

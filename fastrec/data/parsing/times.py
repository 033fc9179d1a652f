"""Parses dates and times into seconds since 1970. A time without a zone counts as UTC."""

import contextlib
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastrec.data.options import DATE_ORDERS
from fastrec.data.utils.strings import any_has_byte, dictionary_encode, is_empty, matches

HOUR, DAY = 3600, 86400  # in seconds

_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_NUMBER_OR_MONTH = rf"\d{{1,4}}|(?:{'|'.join(_MONTHS)})[a-z]{{0,6}}"
_DATE = (
    rf"(?P<left>{_NUMBER_OR_MONTH})(?P<mark>[-/. ]) ?"
    rf"(?P<middle>{_NUMBER_OR_MONTH})[-/., ] ?(?P<right>\d{{1,4}})"
)
_CLOCK = r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
_ZONE = r"(?P<am_pm>[ap]m)? ?(?:z|utc|gmt)?(?P<offset>[-+]\d\d(?::?\d\d)?)?"
_TIMESTAMP = rf"(?i)^(?:{_DATE}(?:$|t|,? ))?(?:{_CLOCK}[ \x{{202f}}]?{_ZONE})?$"
_ISO = r"^\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d[\d:.]*(?P<zone>Z|[-+][\d:]+)?)?$"

_Groups = dict[str, pa.Array]  # the named groups of `_TIMESTAMP`, with an element for each text


class ParsedTimes(NamedTuple):
    """Each array has an element for each text."""

    seconds: np.ndarray  # to the millisecond; NaN where there is no time
    ambiguous: np.ndarray  # marks texts like 3/1/2024, if the order of day and month is unknown


def parse(texts: pa.Array, get_date_order: Callable[[], str]) -> ParsedTimes:
    """Parses the texts. A time of day without a date is on 1 January 1970.

    `get_date_order` may scan a column, so it is only called if a date needs it.
    """
    seconds, ambiguous = np.full(len(texts), np.nan), np.zeros(len(texts), bool)
    if not any_has_byte(texts, b"-/. :"):
        return ParsedTimes(seconds, ambiguous)
    is_iso = matches(texts, _ISO)
    if is_iso.any():  # Arrow parses these far faster, if they all have a zone or all have none
        with contextlib.suppress(pa.ArrowInvalid):
            seconds[is_iso] = _cast_iso(texts.filter(is_iso))
    remaining = np.isnan(seconds) & ~is_empty(texts)
    if remaining.any():
        remaining[remaining] = matches(texts.filter(remaining), _TIMESTAMP)
    if remaining.any():
        groups = _extract_groups(texts.filter(remaining))
        days_by_order = _days_by_order(groups)
        days = np.fmin.reduce(days_by_order)
        needs_order = days < np.fmax.reduce(days_by_order)
        if needs_order.any():
            order = get_date_order()
            if order:
                days[needs_order] = days_by_order[DATE_ORDERS.index(order), needs_order]
            else:
                days[needs_order] = np.nan
        days[is_empty(groups["left"])] = 0
        seconds[remaining] = (days * DAY * 1000 + _milliseconds_since_midnight(groups)) / 1000
        ambiguous[remaining] = needs_order & np.isnan(days)
    return ParsedTimes(seconds, ambiguous)


def candidate_date_orders(blocks: Iterable[pa.Array]) -> list[str]:
    """Returns the orders of day, month and year that fit all of a column's dates like 3/1/2024."""
    fits = np.ones(len(DATE_ORDERS), bool)
    for texts in blocks:
        dates = texts.filter(matches(texts, r"^\d\d?[-/]\d\d?[-/]\d\d"))
        is_valid = ~np.isnan(_days_by_order(_extract_groups(dates)))
        fits &= is_valid[:, is_valid.any(0)].all(1)  # a text that no order fits is no evidence
        if fits.sum() <= 1:
            break
    return [order for order, fit in zip(DATE_ORDERS, fits, strict=True) if fit]


def canonical(seconds: np.ndarray) -> pa.Array:
    """Returns one spelling for each time, and an empty text for NaN."""
    milliseconds = np.rint(np.nan_to_num(seconds) * 1000).astype(np.int64)
    timestamps = pa.array(milliseconds, pa.timestamp("ms"), mask=np.isnan(seconds))
    return timestamps.cast(pa.large_string()).fill_null("")


def avazu_to_iso(texts: pa.Array) -> pa.Array:
    """Rewrites Avazu's YYMMDDHH as ISO 8601."""
    pattern = r"^(\d\d)(\d\d)(\d\d)(\d\d)(?:\.0+)?$"
    return pc.replace_substring_regex(texts, pattern, r"20\1-\2-\3 \4:00")


def _cast_iso(texts: pa.Array) -> np.ndarray:
    first = re.fullmatch(_ISO, texts[0].as_py())
    zone = "UTC" if first and first["zone"] else None
    nanoseconds = texts.cast(pa.timestamp("ns", zone)).cast(pa.int64()).to_numpy()
    return nanoseconds // 10**6 / 1000


def _extract_groups(texts: pa.Array) -> _Groups:
    extracted = pc.extract_regex(texts, _TIMESTAMP)
    pairs = zip(extracted.type, extracted.flatten(), strict=True)
    return {field.name: group.fill_null("") for field, group in pairs}


def _map_distinct(texts: pa.Array, convert: Callable[[str], float]) -> np.ndarray:
    """Converts each distinct text once, in Python. A component of a time has few of them."""
    distinct, codes = dictionary_encode(pc.utf8_lower(texts))
    return np.array([convert(text) for text in distinct.to_pylist()], np.float64)[codes]


def _days_by_order(groups: _Groups) -> np.ndarray:
    """Returns `[orders, texts]`: the days since 1970 in each of `DATE_ORDERS`, or else NaN."""
    left, middle, right = groups["left"], groups["middle"], groups["right"]
    mark = groups["mark"].to_numpy(zero_copy_only=False)
    names_month = matches(left, r"^\D") | matches(middle, r"^\D")
    # Numbers with two-digit years could be versions or codes, unless they have slashes.
    allows_short_year = names_month | (mark == "/")

    def days(year: pa.Array, month: pa.Array, day: pa.Array, short_year: np.ndarray) -> np.ndarray:
        years = _map_distinct(year, _parse_year)
        months = _map_distinct(month, _parse_month)
        days = _map_distinct(day, _parse_day)
        valid = np.isfinite(years + months + days) & (names_month | (mark != " "))
        valid &= short_year | (pc.binary_length(year).to_numpy() == 4)
        this_month = np.where(valid, (years - 1970) * 12 + months - 1, 0).astype("datetime64[M]")
        month_start = this_month.astype("datetime64[D]").astype(int)
        next_month = this_month + np.timedelta64(1, "M")
        month_length = next_month.astype("datetime64[D]").astype(int) - month_start
        return np.where(valid & (days <= month_length), month_start + days - 1, np.nan)

    by_order = {
        "dmy": days(right, middle, left, allows_short_year),
        "mdy": days(right, left, middle, allows_short_year),
        "ymd": days(left, middle, right, allows_short_year & ~names_month),
    }
    by_order["mdy"][(mark == ".") & ~names_month] = np.nan  # 01.03.2024 is never month first
    return np.stack([by_order[order] for order in DATE_ORDERS])


def _parse_year(text: str) -> float:
    if not text.isdigit() or len(text) not in (2, 4):
        return np.nan
    if len(text) == 4:
        return int(text)
    return int(text) + (2000 if int(text) < 69 else 1900)  # as POSIX does


def _parse_month(text: str) -> float:
    if text[:3] in _MONTHS:
        return _MONTHS.index(text[:3]) + 1
    number = _parse_day(text)
    return number if number <= 12 else np.nan


def _parse_day(text: str) -> float:
    return int(text) if text.isdigit() and len(text) <= 2 and int(text) > 0 else np.nan


def _parse_offset_minutes(text: str) -> float:
    digits = text[1:].replace(":", "").ljust(4, "0")
    minutes = int(digits[:2]) * 60 + int(digits[2:])
    return -minutes if text.startswith("-") else minutes


def _milliseconds_since_midnight(groups: _Groups) -> np.ndarray:
    """Returns the time of day in UTC, counted from the written date's midnight."""

    def number(name: str, limit: int) -> np.ndarray:
        values = _map_distinct(groups[name], lambda text: int(text or 0))
        return np.where(values <= limit, values, np.nan)

    half_day = _map_distinct(groups["am_pm"], lambda text: {"am": 0, "pm": 12}.get(text, np.nan))
    hours = np.where(np.isnan(half_day), number("hour", 23), number("hour", 12) % 12 + half_day)
    offset = _map_distinct(groups["offset"], _parse_offset_minutes)
    minutes = hours * 60 + number("minute", 59) - offset
    thousandths = pc.utf8_slice_codeunits(groups["fraction"], 0, 3)
    fraction = _map_distinct(thousandths, lambda text: int(text.ljust(3, "0")))
    return (minutes * 60 + number("second", 60)) * 1000 + fraction

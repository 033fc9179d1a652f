"""Text as numbers, clicks and times. Each reader also says which texts it cannot take."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastrec.data.cells import matching

NUMBER = r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?"
MISSING = r"(?i)^(?:|na|n/a|#n/a|<na>|nan|null|none|\\n|-|\?)$"
EXPECTED_NUMBER = "a number like 1234.5 or 1234,5, with no unit or thousands separator"
_GROUPED = r"^[-+]?[1-9]\d{0,2}%s\d{3}$"  # 1,234 may be a thousand or so, or one and a bit
_WORDS = {"true": 1, "yes": 1, "false": 0, "no": 0}

Parsed = tuple[np.ndarray, np.ndarray]  # values, NaN where there is none; and the bad ones


def numbers(texts: pa.Array) -> Parsed:
    """With decimal points or commas. What may be a thousands separator is bad, unless the column's
    other numbers show it to be none."""
    good = matching(texts, f"^{NUMBER}$")
    if (commas := good & matching(texts, ",")).any():
        unsure = matching(texts, _GROUPED % ",")
        good &= ~(matching(texts, _GROUPED % r"\.") if (commas & ~unsure).any() else unsure)
        texts = pc.replace_substring(texts, ",", ".")
    elif (points := good & matching(texts, r"\.")).any():
        # No program writes 987 beside 1.230, and every fraction with three digits, for decimals.
        signs = (matching(texts, sign).any() for sign in (r"^\d{3}$", r"\.\d\d0$"))
        if matching(texts, _GROUPED % r"\.")[points].all() and all(signs):
            good &= ~points
    values = np.full(len(texts), np.nan)
    values[good] = texts.filter(good).cast(pa.float64()).to_numpy()
    values[np.isinf(values)] = np.nan
    return values, np.isnan(values) & ~matching(texts, MISSING)


def labels(texts: pa.Array) -> np.ndarray:
    """Numbers, with yes and true as 1. NaN where there is none."""
    values = numbers(texts)[0]
    for word, value in _WORDS.items():
        values[matching(texts, f"(?i)^{word}$")] = value
    return values


def times(texts: pa.Array) -> Parsed:
    """Numbers, or ISO 8601 dates as seconds. A time without a zone counts as UTC."""
    dated = matching(texts, r"^\d{4}-\d\d-\d\d")
    if not dated.any():
        values = numbers(texts)[0]
        return values, np.isnan(values)
    zoned = pc.replace_substring_regex(texts, r"^(.{10})$", r"\1 00:00")
    zoned = pc.replace_substring_regex(zoned, r"^(.{11}[\d:.]+)(?: ?UTC)?$", r"\1Z")
    try:
        values = _seconds(zoned)
    except pa.ArrowInvalid:
        values = np.array([_second(zoned[i : i + 1]) for i in range(len(zoned))])
    return values, np.isnan(values)


def _seconds(texts: pa.Array) -> np.ndarray:
    return texts.cast(pa.timestamp("ns", "UTC")).cast(pa.int64()).to_numpy() / 1e9


def _second(text: pa.Array) -> float:
    try:
        return _seconds(text)[0]
    except pa.ArrowInvalid:
        return np.nan


def avazu_hours(texts: pa.Array) -> Parsed:
    """YYMMDDHH as hours since 1970."""
    spaced = pc.replace_substring_regex(texts, r"^(\d\d)(\d\d)(\d\d)(\d\d)$", r"20\1-\2-\3 \4:00")
    return times(spaced)[0] // 3600, ~matching(texts, r"^\d\d(0[1-9]|1[012])[0-3]\d[0-2]\d$")

"""What each column is: the label, categories, numbers, or nothing of use."""

import re
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from fastrec.data import DataError, numbers
from fastrec.data.cells import Cells, matching, plain
from fastrec.data.fields import CYCLES, Field
from fastrec.data.header import CRITEO, CRITEO_COUNTS
from fastrec.data.options import Columns
from fastrec.data.sources import in_threads
from fastrec.data.table import Table

LABELS = ("label", "click", "clicked", "is_click", "target", "rating", "y")
AVAZU = {"id", "hour", "banner_pos", "site_id", "app_id", "device_id", "device_ip"}
SAMPLE = 200_000  # training rows, evenly spaced, that decide a column's kind and its buckets
MOSTLY = 0.9
_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|user|item|zip|code|key|sku)s?($|[\W_])|(user|item|movie|[ua]d?)id$)|[a-z]I[dD]$"
)
_NUMBER_LIKE = r"^[-+(−]?[$€£¥]? ?\d[\d.,' \x{a0}\x{202f}]*(?:[eE][-+]?\d+)? ?[%$€£¥)]?$"


def layout(table: Table) -> str | None:
    """The public log that these columns are those of."""
    if set(map(plain, CRITEO[1:])) <= table.names.keys():
        return "criteo"
    return "avazu" if table.names.keys() >= AVAZU else None


def find_label(table: Table, name: str | None) -> str:
    if name is not None:
        return table.find(name, "the label")
    found = [name for name in LABELS if name in table.names]
    if len(found) != 1:
        problem = f"both {' and '.join(found)}" if found else f"none of {', '.join(LABELS)}"
        raise DataError(
            f"{table.name} has {problem}; name the label with --label. {table.listing()}"
        )
    return found[0]


def find_task(table: Table, label: str) -> str:
    """Labels that are nearly all 0, 1 or -1 are clicks, so that a stray one is refused."""
    binary = 0
    for _, cells in table.cells(label):
        binary += int(np.isin(numbers.labels(cells.texts), (0, 1, -1))[cells.codes].sum())
    return "clicks" if layout(table) or binary >= MOSTLY * len(table) else "ratings"


def read_labels(table: Table, label: str, task: str) -> Iterator[np.ndarray]:
    """Each block's targets."""
    negatives: list[float] = []  # the file's own spelling of no click

    def parse(texts: pa.Array) -> numbers.Parsed:
        values = numbers.labels(texts)
        if task == "ratings":
            return values, ~(np.abs(values) < 1e15)
        negatives.extend(values[np.isin(values, (0, -1))][: not negatives])
        return values == 1, ~np.isin(values, (1, *negatives))

    expected = "0 or 1, or else -1 or 1 (for other numbers, give --task ratings)"
    for values, codes in table.parsed(
        label, parse, expected if task == "clicks" else "a number like 4.5"
    ):
        yield values[codes].astype(np.float32)


def number_reader(table: Table) -> tuple[Callable[[pa.Array], numbers.Parsed], str]:
    def counts(texts: pa.Array) -> numbers.Parsed:
        values, bad = numbers.numbers(texts)
        return values, bad | (values % 1 > 0)

    if table.source.form == "criteo":
        return counts, "a whole number"
    return numbers.numbers, f"{numbers.EXPECTED_NUMBER} (or name the column with --categorical)"


def choose_fields(
    table: Table, options: Columns, label: str, time: str | None, training: np.ndarray
) -> list[Field]:
    """In the order of their names, with buckets but with no vocabularies yet."""
    kinds = _known_kinds(table) | ({time: "ignore"} if time else {})
    given = {label: "label"}
    for kind in ("ignore", "numeric", "categorical", "multi"):
        for name in options.names(kind, table.names):
            key = table.find(name, f"--{kind}")
            if given.setdefault(key, kind) != kind:
                raise DataError(f"the column {name!r} cannot be both {given[key]} and {kind}")
            if table.sparse and kind != "ignore":
                raise DataError(f"--{kind} is for tables, but {table.name} has weighted ids")
    kinds |= given
    sampled = np.zeros(len(table), bool)
    for span, rows in _every_nth(table, training):
        sampled[span][rows] = True

    def fields(name: str) -> list[Field]:
        kind = kinds.get(name)
        if kind in (None, "numeric"):
            picked = [c.texts.take(c.codes[sampled[span]]) for span, c in table.cells(name)]
            sample = Cells.of(pa.concat_arrays(picked))
            kind = kind or _kind(table.names[name], sample, options.min_count)
        if kind == "numeric":
            return [Field(name, kind, _edges(numbers.numbers(sample.texts)[0][sample.codes]))]
        if kind == "cycles":
            return [Field(name, cycle) for cycle in CYCLES]
        return [] if kind in (None, "ignore", "label") else [Field(name, kind)]

    names = sorted(table.names, key=lambda n: re.sub(r"\d+", lambda m: m[0].zfill(12), n))
    found = [field for own in in_threads(fields, names) for field in own]
    if not found:
        raise DataError(f"{table.name} has no column to learn from. {table.listing()}")
    return found


def _known_kinds(table: Table) -> dict[str, str]:
    if table.sparse:
        return dict.fromkeys(table.names, "entries")
    kinds = dict.fromkeys(table.lists, "multi")
    if layout(table) == "criteo":
        kinds |= {plain(n): "numeric" if n in CRITEO_COUNTS else "categorical" for n in CRITEO[1:]}
    elif layout(table) == "avazu":
        kinds |= dict.fromkeys(table.names, "categorical") | {"id": "ignore", "hour": "cycles"}
    saved_index = [n for n in table.names if n.startswith(("unnamed: ", "__index_level_"))]
    return kinds | dict.fromkeys(saved_index, "ignore")


def _every_nth(table: Table, training: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    step, done = -(-np.count_nonzero(training) // SAMPLE), 0
    for span in table.spans:
        rows = np.flatnonzero(training[span])
        yield span, rows[-done % step :: step]
        done += len(rows)


def _kind(name: str, sample: Cells, min_count: int) -> str | None:
    """Fractions are numeric. Whole numbers may be ids, and are numeric only if too many of them
    would be rare as categories. None is for a column with nothing in it."""
    counts = np.bincount(sample.codes, minlength=len(sample.texts))
    if not counts[~sample.blank()].any():
        return None
    counts *= ~matching(sample.texts, numbers.MISSING)
    values, like = numbers.numbers(sample.texts)[0], matching(sample.texts, _NUMBER_LIKE)
    like &= ~matching(sample.texts, r"^\d+(\.\d{1,2}){2}|^\d+(\.\d+){3}$")  # versions, addresses
    if _ID_NAME.search(name) or counts[like | np.isfinite(values)].sum() < MOSTLY * counts.sum():
        return "categorical"
    if (like & np.isnan(values))[counts > 0].any() or (values % 1 > 0)[counts > 0].any():
        return "numeric"
    if matching(sample.texts, r"^0\d|^\d{16}").any() or np.isfinite(values).sum() < 30:
        return "categorical"
    rare = counts[counts < max(2, min_count)].sum()
    return "numeric" if rare > (1 - MOSTLY) * counts.sum() else "categorical"


def _edges(values: np.ndarray) -> list[float]:
    """Quantiles, more of them for more rows. Each lies halfway between two values, so that a value
    saved with fewer digits stays in its bucket."""
    values = np.sort(values[np.isfinite(values)])
    if not len(values):
        return []
    buckets = int(np.clip(len(values) ** 0.5 / 8, 4, 64))
    distinct = np.unique(values)
    at = np.searchsorted(distinct, values[np.arange(1, buckets) * len(values) // buckets])
    at = np.unique(np.minimum(at, len(distinct) - 2))
    return (distinct[at] / 2 + distinct[at + 1] / 2).tolist() if len(distinct) > 1 else []

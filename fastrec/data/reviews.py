"""Review files: Amazon's, Yelp's, and any table with a user, an item, a rating and a text."""

import csv
import itertools
import json
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import smart_open

from fastrec.data import DataError
from fastrec.data.database import connect, reading

# Each role's usual names, in lower case, by preference: ours, Amazon 2014 and 2018, 2023, Yelp.
NAMES = {
    "user": ("user", "reviewerid", "user_id", "userid"),
    "item": ("item", "parent_asin", "asin", "business_id", "item_id", "itemid"),
    "rating": ("rating", "overall", "stars"),
    "text": ("text", "reviewtext", "review"),
}
FORMATS = "reviews in JSON Lines, CSV, TSV or Parquet"
SEPARATORS = ",\t;|"
TITLE_LINES = 20  # that may stand above a table's header

Names = Mapping[str, tuple[str, ...]]
Records = Iterator[tuple[str, dict[str, Any]]]  # where each stands in the file, and its cells


@dataclass(frozen=True)
class Reviews:
    description: str
    users: list[str]
    items: list[str]
    ratings: np.ndarray
    texts: list[str]

    def __len__(self) -> int:
        return len(self.ratings)


def read_reviews(path: Path, columns: Mapping[str, str | None] | None = None) -> Reviews:
    """`columns` names the column for any of the roles user, item, rating and text."""
    if not path.is_file():
        raise DataError(f"{path} is not a file")
    names = NAMES | {role: (_plain(name),) for role, name in (columns or {}).items() if name}
    wanted, seen, records = set(itertools.chain(*names.values())), dict[str, Any](), []
    try:
        for place, record in _records(path, names):
            seen.update(record)
            if any(_cell(value) for value in record.values()):
                records.append(
                    (place, {n: v for k, v in record.items() if (n := _plain(k)) in wanted})
                )
    except (UnicodeError, OSError, EOFError, zlib.error) as error:
        raise DataError(f"{path} cannot be read as {FORMATS}, in UTF-8: {error}") from None
    if not records:
        raise DataError(f"{path} has no reviews")
    chosen = _choose(path, names, seen)
    users, items, ratings, texts = ([_cell(r.get(key)) for _, r in records] for key in chosen)
    rows = zip((f"{path}: {place}" for place, _ in records), users, items, ratings, strict=True)
    values = np.array([_rating(*row) for row in rows], dtype=np.float32)
    return Reviews(str(path), users, items, values, texts)


def _plain(name: str) -> str:
    return name.strip().casefold()


def _cell(value: Any) -> str:
    return "" if value is None else str(value).strip()


def _matches(names: Names, columns: Iterable[str]) -> dict[str, str]:
    present = set(map(_plain, columns))
    return {role: name for role, own in names.items() for name in own[::-1] if name in present}


def _choose(path: Path, names: Names, columns: Iterable[str]) -> list[str]:
    found = _matches(names, columns)
    for role, own in names.items():
        if role not in found:
            raise DataError(
                f"{path} has no {role} column called {' or '.join(own)}; name it with --{role}. "
                f"Its columns are: {', '.join(columns)[:400]}"
            )
    return [found[role] for role in names]


def _rating(place: str, user: str, item: str, rating: str) -> float:
    if not (user and item):
        raise DataError(f"{place} has no {'item' if user else 'user'}")
    try:
        if abs(value := float(rating)) < 1e6:
            return value
    except ValueError:
        pass
    raise DataError(f"{place} has the rating {rating[:40]!r}; expected a number like 4.5")


def _records(path: Path, names: Names) -> Records:
    kinds = [suffix.lower() for suffix in path.suffixes[-2:]]
    if ".parquet" in kinds:
        with connect() as database, reading(path, FORMATS) as name:
            result = database.execute("FROM read_parquet(?)", [name])
            header = [column[0] for column in result.description]
            for number, row in enumerate(result.fetchall(), 1):
                yield f"row {number}", dict(zip(header, row, strict=True))
        return
    with smart_open.open(str(path.resolve()), encoding="utf-8-sig", newline="") as file:
        if {".json", ".jsonl", ".ndjson"}.isdisjoint(kinds):
            yield from _table_records(path, list(file), names)
        else:
            yield from _json_records(path, file)


def _json_records(path: Path, lines: Iterable[str]) -> Records:
    for number, line in enumerate(lines, 1):
        try:
            record = json.loads(line) if line.strip() else {}
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise DataError(f"{path}: line {number} is not one JSON object: {line[:60]!r}")
        yield f"line {number}", record


def _table_records(path: Path, lines: list[str], names: Names) -> Records:
    """The header sets the separator. Quoting is not guessed from the reviews, which are full of
    stray quotation marks: a wrong guess would join rows without a sign."""
    headers = [
        (start, separator, [cell.strip().strip('"') for cell in line.split(separator)])
        for start, line in enumerate(lines[:TITLE_LINES])
        for separator in SEPARATORS
    ]
    if not headers:
        return
    start, separator, header = max(headers, key=lambda h: (len(_matches(names, h[2])), len(h[2])))
    if separator == "\t" and all(
        x.count("\t") == len(header) - 1 for x in lines[start:] if x.strip()
    ):
        reader = csv.reader(lines[start:], delimiter="\t", quoting=csv.QUOTE_NONE)
        rows: Iterator[list[str]] = (list(map(_unquoted, row)) for row in reader)
    else:
        rows = reader = csv.reader(
            lines[start:], delimiter=separator, strict=True, skipinitialspace=True
        )
    try:
        header = next(rows)
        _choose(path, names, header)
        for row in rows:
            place = f"line {start + reader.line_num}"
            if any(map(_cell, row)) and (len(row) < len(header) or any(row[len(header) :])):
                raise DataError(f"{path}: {place} has {len(row)} cells; expected {len(header)}")
            yield place, dict(zip(header, row, strict=False))
    except csv.Error as error:
        raise DataError(f"{path}: line {start + reader.line_num} is broken: {error}") from None


def _unquoted(cell: str) -> str:
    """Spreadsheets put some cells of a TSV in quotes, and double those inside."""
    whole = len(cell) > 1 and cell[0] == cell[-1] == '"' and '"' not in cell[1:-1].replace('""', "")
    return cell[1:-1].replace('""', '"') if whole else cell

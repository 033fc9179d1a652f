"""Review files: Amazon's, Yelp's, and any table with a user, an item, a rating and a text."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np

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
    with connect() as database, reading(path, FORMATS) as name:
        cells = _load(database, path, name)
        chosen = [cells[_find(path, role, (columns or {}).get(role), cells)] for role in NAMES]
        found = database.execute(f"SELECT {', '.join(chosen)} FROM file").fetchall()
    rows = [[(cell or "").strip() for cell in row] for row in found]
    kept = [(number, row) for number, row in enumerate(rows, 1) if any(row)]
    if not kept:
        raise DataError(f"{path} has no reviews")
    ratings = np.array([_rating(path, number, row) for number, row in kept], dtype=np.float32)
    users, items, _, texts = map(list, zip(*(row for _, row in kept), strict=True))
    return Reviews(str(path), users, items, ratings, texts)


def _load(database: duckdb.DuckDBPyConnection, path: Path, name: str) -> dict[str, str]:
    """Makes the table `file`, and returns each column's name with the SQL for it as text."""
    kind = Path(path.name.lower().removesuffix(".gz").removesuffix(".zst")).suffix
    if kind in (".json", ".jsonl", ".ndjson"):
        # Keys come and go from row to row, so all are looked at, and no type is guessed.
        database.execute("CREATE TABLE file AS FROM read_json_objects(?, format='auto')", [name])
        keys = database.execute("SELECT DISTINCT unnest(json_keys(json)) FROM file").fetchall()
        pointers = {key: "/" + key.replace("~", "~0").replace("/", "~1") for (key,) in keys}
        return {key: f"json ->> {_quoted(to, chr(39))}" for key, to in sorted(pointers.items())}
    reader = (
        "read_parquet(?)" if kind == ".parquet" else "read_csv(?, all_varchar=true, header=true)"
    )
    database.execute(f"CREATE TABLE file AS FROM {reader}", [name])
    names = [row[0] for row in database.execute("DESCRIBE file").fetchall()]
    return {column: f"{_quoted(column, chr(34))}::TEXT" for column in names}


def _quoted(text: str, mark: str) -> str:
    return mark + text.replace(mark, mark * 2) + mark


def _find(path: Path, role: str, asked: str | None, columns: Mapping[str, str]) -> str:
    for wanted in [asked] if asked else NAMES[role]:
        found = [name for name in columns if name.strip().casefold() == wanted.strip().casefold()]
        if found:
            return wanted if wanted in found else found[0]
    problem = f"no column {asked!r}" if asked else f"no {role} column; name it with --{role}"
    raise DataError(f"{path} has {problem}. Its columns are: {', '.join(columns)[:400]}")


def _rating(path: Path, number: int, row: list[str]) -> float:
    user, item, rating, _ = row
    if not (user and item):
        raise DataError(f"{path}: row {number} has no {'item' if user else 'user'}")
    try:
        if abs(value := float(rating)) < 1e6:
            return value
    except ValueError:
        pass
    raise DataError(
        f"{path}: row {number} has the rating {rating[:40]!r}; expected a number like 4.5"
    )

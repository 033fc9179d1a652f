"""Criteo's click logs as published: tabs, no header, a label, 13 counts and 26 categories."""

from pathlib import Path

import duckdb
import numpy as np

from fastrec.data import DataError
from fastrec.data.clicks import ClickData, click_data, split_log
from fastrec.data.database import connect, reading

COUNTS = [f"I{i}" for i in range(1, 14)]
CATEGORIES = [f"C{i}" for i in range(1, 27)]
FORMAT = "a Criteo log (40 tab-separated columns, no header: a label, 13 counts, 26 categories)"

MIN_COUNT = 10  # a value seen less often in training is rare
RARE, EMPTY, FIRST_VALUE = range(3)  # each field's ids; an unseen value counts as rare

_TYPES = {"label": "DOUBLE"} | dict.fromkeys(COUNTS, "DOUBLE") | dict.fromkeys(CATEGORIES, "TEXT")
# Counts up to 2 stay apart; larger ones share a bucket with those within a factor of two.
_VALUES = [f"sign({c}) * ceil(log2(abs({c}) + 1))" for c in COUNTS] + CATEGORIES
_ROWS = r"""(
    SELECT rowid + 1 AS line, [nullif(trim(c, ' "'), '') FOR c IN split(text, chr(9))] AS cells
    FROM lines WHERE regexp_matches(text, '\S'))"""
_BAD_COUNT = " ".join(
    f"""WHEN cells[{column}] IS NOT NULL
        AND (try_cast(cells[{column}] AS DOUBLE) % 1 = 0) IS NOT TRUE
        THEN 'the count "' || cells[{column}] || '" in column {column}, not a whole number'"""
    for column in range(2, 2 + len(COUNTS))
)
_PROBLEM = f"""CASE
    WHEN len(cells) < {len(_TYPES)} OR list_count(cells[{len(_TYPES) + 1}:]) > 0
    THEN len(cells) || ' tab-separated column(s)'
    WHEN (try_cast(cells[1] AS DOUBLE) IN (0, 1)) IS NOT TRUE
    THEN 'the label "' || coalesce(cells[1], '') || '", not 0 or 1'
    {_BAD_COUNT} END"""


def read_criteo(path: Path, test: Path | None = None, seed: int = 0) -> ClickData:
    """Tests on the file `test`, or else on the last fifth of `path`."""
    with connect() as database:
        columns = ", ".join(f"{name} {kind}" for name, kind in _TYPES.items())
        database.execute(f"CREATE TABLE log ({columns})")
        _append(database, path)
        test_count = _append(database, test) if test else None
        labels = database.execute("SELECT label FROM log").fetchnumpy()["label"]
        parts = split_log(len(labels), seed, test_count)
        database.register("training", {"number": parts[0]})
        fields = [_encode(database, value) for value in _VALUES]
    ids = np.stack(fields, axis=1)
    sizes = np.maximum(ids.max(0) + 1, FIRST_VALUE).tolist()
    return click_data(str(path), sizes, ids, np.asarray(labels), parts)


def _append(database: duckdb.DuckDBPyConnection, path: Path) -> int:
    with reading(path, FORMAT) as name:
        database.execute(
            "CREATE OR REPLACE TABLE lines AS FROM read_csv(?, columns={'text': 'TEXT'}, delim='', "
            "quote='', header=false, auto_detect=false, strict_mode=false)",
            [name],
        )
    for line, problem in database.execute(
        f"SELECT line, {_PROBLEM} AS problem FROM {_ROWS} WHERE problem IS NOT NULL LIMIT 1"
    ).fetchall():
        raise DataError(f"{path}: line {line} has {problem[:200]}.\nExpected {FORMAT}.")
    cells = ", ".join(f"cells[{i + 1}]" for i in range(len(_TYPES)))
    [(count,)] = database.execute(f"INSERT INTO log SELECT {cells} FROM {_ROWS}").fetchall()
    if count == 0:
        raise DataError(f"{path} has no rows")
    return count


def _encode(database: duckdb.DuckDBPyConnection, value: str) -> np.ndarray:
    """One field's ids for every row, from a vocabulary that has seen training rows alone."""
    query = f"""
        WITH cells AS (SELECT rowid AS number, {value} AS value FROM log),
        vocabulary AS (
            SELECT value, {FIRST_VALUE - 1} + row_number() OVER (ORDER BY value) AS id
            FROM cells SEMI JOIN training USING (number)
            WHERE value IS NOT NULL GROUP BY value HAVING count(*) >= {MIN_COUNT}
        )
        SELECT coalesce(id, if(value IS NULL, {EMPTY}, {RARE}))::INTEGER AS id
        FROM cells LEFT JOIN vocabulary USING (value) ORDER BY number
    """
    return np.asarray(database.execute(query).fetchnumpy()["id"])

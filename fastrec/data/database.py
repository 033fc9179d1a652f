"""An in-memory DuckDB, and its complaints as messages about the user's file."""

import contextlib
import glob
from collections.abc import Iterator
from pathlib import Path

import duckdb

from fastrec.data import DataError


def connect() -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    database.execute("SET enable_progress_bar = false")
    return database


@contextlib.contextmanager
def reading(path: Path, expected: str) -> Iterator[str]:
    """Gives the name to pass to DuckDB, as a parameter, for exactly this file."""
    if not path.is_file():
        raise DataError(f"{path} is not a file")
    try:
        yield glob.escape(str(path.resolve()))
    except duckdb.Error as error:
        # What follows is advice on DuckDB's own options, which our users cannot set.
        cause = str(error).split("Possible ")[0].split("\n\nLINE ")[0].partition("Error: ")[2]
        lines = [line[:160] for line in cause.splitlines() if line.strip()]
        raise DataError(
            "\n  ".join([f"{path} cannot be read as {expected}:", *lines[:4]])
        ) from None

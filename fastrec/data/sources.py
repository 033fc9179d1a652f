"""Any file, frame or array as blocks of text cells. A file's form is told from its content."""

import contextlib
import functools
import itertools
import json
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sized
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from fastrec.data import DataError
from fastrec.data.cells import Block, Cells, arrow_text, plain, python_text
from fastrec.data.delimited import read_delimited
from fastrec.data.header import find_header
from fastrec.data.libfm import LibfmReader, libfm_kind
from fastrec.data.text import Text, open_text

HEAD_LINES = 50  # in which the header must come
BLOCK_ROWS = 1 << 16
MOST_COLUMNS = 2000


def in_threads(work: Callable[..., Any], *items: Iterable[Any]) -> list[Any]:
    """Arrow and NumPy let go of the interpreter, so columns can be worked on side by side."""
    with ThreadPoolExecutor(min(8, pa.cpu_count())) as pool:
        return list(pool.map(work, *items))


class Source:
    """Iterates over the blocks of `data`, and then tells what it was.

    The header is the line that has one of the `expected` names. With `prose`, cells are long texts
    and other columns are left out. `cuts` is for `LibfmReader`.
    """

    def __init__(
        self,
        data: Any,
        expected: Collection[str],
        *,
        prose: bool = False,
        cuts: list[int] | None = None,
    ) -> None:
        self.data, self.expected, self.prose, self.cuts = data, expected, prose, cuts
        self.path = Path(data) if isinstance(data, str | os.PathLike) else None
        self.name = str(self.path or f"the {type(data).__name__}")
        self.form, self.unit = "table", "row"
        self.names: dict[str, str] = {}  # as matched, and as written
        self.notes: list[str] = []

    def __iter__(self) -> Iterator[Block]:
        if self.path is None:
            blocks = self._memory()
        elif not self.path.is_file():
            raise DataError(f"{self.path} is not a file")
        else:
            blocks = self._file(self.path)
        return (block for block in blocks if len(block.lines))

    def _file(self, path: Path) -> Iterator[Block]:
        with contextlib.suppress(OSError), path.open("rb") as file:
            if file.read(4) == b"PAR1":
                self.form = "parquet"
        if self.form == "parquet":
            yield from self._parquet(path)
            return
        self.unit = "line"
        with open_text(path) as text:
            head = text.peek(HEAD_LINES)
            start = "".join(head).lstrip()
            if start.startswith(("{", "[{", "[\n")):
                yield from self._json(text)
            elif kind := libfm_kind(head):
                self.form, reader = kind, LibfmReader(text, kind, self.cuts)
                for block in reader:
                    self.names |= {name: name for name in block.columns}
                    yield block
                self.cuts = reader.cuts
            elif start:
                yield from self._delimited(text, head)

    def _delimited(self, text: Text, head: list[str]) -> Iterator[Block]:
        header, empty = find_header(head, self.expected), 0
        self.form = "table" if header.written else "criteo"
        if titles := sum(any(map(str.isalnum, line)) for line in head[: header.titles]):
            self.notes.append(f"{titles} line(s) above line {header.titles + 1} taken as a title")
        if not self._wanted(header.names).keys() & set(self.expected) and header.written:
            raise DataError(
                f"{self.name} has no header line with any of the columns "
                f"{', '.join(self.expected)[:300]}. Add one, or name your own with an option such "
                f"as --label. "
                f"Line {header.titles + 1} has: {', '.join(header.names)[:400]}"
            )
        for lines, columns in read_delimited(text, header, self.prose):
            block = self._block(lines, zip(header.names, columns, strict=True))
            every = itertools.chain(block.columns.values(), map(Cells.of, columns * self.prose))
            if not (filled := _filled(every, len(lines))).all():
                empty += int((~filled).sum())
                kept = {n: Cells(c.texts, c.codes[filled]) for n, c in block.columns.items()}
                block = Block(lines[filled], kept)
            yield block
        if empty:
            self.notes.append(f"{empty:,} empty line(s) skipped")

    def _json(self, text: Text) -> Iterator[Block]:
        decode = json.JSONDecoder(parse_int=str, parse_float=str).decode
        for first, piece in text.pieces():
            records = {}
            for number, line in enumerate(piece.split("\n"), first):
                if line.strip():
                    with contextlib.suppress(ValueError, RecursionError):
                        records[number] = decode(line)
                    if not isinstance(records.get(number), dict):
                        raise text.error(number, f"is not one JSON object: {line[:60]!r}")
            keys = dict.fromkeys(key for record in records.values() for key in record)
            columns = ((key, [record.get(key) for record in records.values()]) for key in keys)
            self._wanted(keys)
            yield self._block(np.array(list(records)), columns)

    def _parquet(self, path: Path) -> Iterator[Block]:
        try:
            with pyarrow.parquet.ParquetFile(path, pre_buffer=False, buffer_size=1 << 16) as file:
                done = 0
                for batch in file.iter_batches(BLOCK_ROWS):
                    columns = zip(batch.schema.names, batch.columns, strict=True)
                    yield self._block(done + 1 + np.arange(len(batch)), columns)
                    done += len(batch)
        except (OSError, pa.ArrowException) as error:
            raise DataError(f"{path} cannot be read as Parquet: {error}") from None

    def _memory(self) -> Iterator[Block]:
        columns = columns_of(self.data)
        for name, values in columns:
            if isinstance(values, str | bytes) or not isinstance(values, Sized):
                raise DataError(
                    f"{self.name} has a single value as its column {name!r}; give one row as a "
                    "list of one dictionary, or as a frame"
                )
        counts = {len(values) for _, values in columns}
        if len(counts) > 1:
            raise DataError(f"{self.name} has columns of different lengths: {sorted(counts)}")
        for start in range(0, count := max(counts, default=0), BLOCK_ROWS):
            rows = slice(start, min(count, start + BLOCK_ROWS))
            pieces = ((name, getattr(values, "iloc", values)[rows]) for name, values in columns)
            yield self._block(np.arange(rows.start, rows.stop) + 1, pieces)

    def _wanted(self, names: Iterable[Any]) -> dict[str, int]:
        """The place of each column that is kept."""
        places: dict[str, int] = {}
        for place, name in enumerate(names):
            key = plain(name) or f"unnamed: {place}"
            self.names.setdefault(key, str(name).strip() or key)
            if key in places:
                raise DataError(f"{self.name} has two columns called {name!r}")
            if key in self.expected or not self.prose:
                places[key] = place
        if len(self.names) > MOST_COLUMNS:
            raise DataError(f"{self.name} has over {MOST_COLUMNS:,} columns")
        return places

    def _block(self, lines: np.ndarray, columns: Iterable[tuple[Any, Any]]) -> Block:
        pairs = list(columns)
        places = self._wanted(name for name, _ in pairs)
        values = [pairs[place][1] for place in places.values()]
        read = in_threads(functools.partial(_cells, self.name), places, values)
        lists = {name for name, (_, listed) in zip(places, read, strict=True) if listed}
        return Block(lines, {n: cells for n, (cells, _) in zip(places, read, strict=True)}, lists)


def _filled(columns: Iterable[Cells], count: int) -> np.ndarray:
    """Which rows have anything in them."""
    filled = np.zeros(count, bool)
    for cells in columns:
        if (filled := filled | ~cells.blank()[cells.codes]).all():
            break
    return filled


def columns_of(data: Any) -> list[tuple[Any, Any]]:
    """Of a frame, an Arrow table, a dictionary of columns, records, or an array (0, 1, ...)."""
    if isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
        names = dict.fromkeys(name for row in data for name in row)
        return [(name, [row.get(name) for row in data]) for name in names]
    if isinstance(data, Mapping) or hasattr(data, "iloc"):
        return list(data.items())
    if hasattr(data, "__arrow_c_stream__"):
        table = pa.table(data)
        return list(zip(table.column_names, table.columns, strict=True))
    array = np.array(data, dtype=object) if isinstance(data, list) else np.asarray(data)
    if array.dtype.names:
        return [(name, array[name]) for name in array.dtype.names]
    if array.ndim != 2:
        raise DataError(
            f"got a {type(data).__name__} of shape {list(array.shape)}; expected a path, a frame, "
            "a dictionary of columns, or a dense array of shape [rows, columns]"
        )
    return list(enumerate(array.T))


def _cells(source: str, name: str, values: Any) -> tuple[Cells, bool]:
    """A column's cells, and whether it holds lists."""
    if isinstance(values, pa.ChunkedArray) and pa.types.is_string(values.type):
        return Cells.of(values), False
    try:
        if not isinstance(values, pa.Array | pa.ChunkedArray):
            values = pa.array(
                values.numpy() if hasattr(values, "detach") else values, from_pandas=True
            )
    except (pa.ArrowException, UnicodeError, TypeError, OverflowError):  # mixed types
        values = list(values.where(values.notna(), None) if hasattr(values, "notna") else values)
        return Cells.of(python_text(values)), any(isinstance(x, list) for x in values)
    values = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    try:
        return Cells.of(arrow_text(values)), "list<" in str(values.type)[:20]
    except pa.ArrowException as error:
        raise DataError(f"{source}: the column {name!r} cannot be read as text: {error}") from None

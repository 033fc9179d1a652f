"""Any file, frame or array as blocks of cells. A file's format is told from its content."""

import dataclasses
import math
import os
import urllib.parse
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastrec.data import DataError
from fastrec.data.io import json_records, libfm, memory, parquet
from fastrec.data.io.cells import Block, Cells, column_key, is_saved_index
from fastrec.data.io.delimited import Piece, read_delimited
from fastrec.data.io.files import find_files, open_binary
from fastrec.data.io.header import Header, find_header
from fastrec.data.io.names import ColumnNames
from fastrec.data.io.text import Text, is_blank, open_text
from fastrec.data.io.typed import Column, Converter, record_columns
from fastrec.data.messages import plural
from fastrec.data.options import FileOptions, listed_names
from fastrec.data.threads import in_threads, prefetched


@dataclass(frozen=True)
class Request:
    """What the caller knows of the data, and wants from it. Columns are named by their keys."""

    expected: Collection[str]  # the header is a line that has one of these
    options: FileOptions = dataclasses.field(default_factory=FileOptions)
    only_expected: bool = False  # whether to read no other columns
    skipped: str | Sequence[str] = ()  # columns not to read, named as in an option
    label: str = "label"  # the column that separate labels become
    remembered: Sequence[Sequence[str]] = ()  # names that a file without a header may have
    keep_empty_rows: bool = False  # so that each gets its score
    sparse_format: str | None = None  # for a file that has no entries to show it
    cuts: list[int] | None = None  # see `libfm.SparseReader`
    nested_as_text: bool = False  # see `typed.Converter`


class Source:
    """Iterates over the blocks of `data`, and then tells what it was.

    `data` is a path, several paths, data in memory, or a pair of any of these and the labels.
    """

    def __init__(self, data: Any, request: Request) -> None:
        self.request, self._labels = request, None
        if isinstance(data, tuple) and len(data) == 2 and not _paths(data):
            data, self._labels = data
        self._data, self._paths = data, _paths(data)
        self.name = f"the {type(data).__name__}"
        if self._paths:
            more = f" and {len(self._paths) - 1:,} more" if len(self._paths) > 1 else ""
            self.name = f"{self._paths[0]}{more}"
        self.names = ColumnNames(
            self.name, request.expected, request.only_expected, request.skipped
        )
        self.format = "table"  # or one of `libfm.FORMATS`
        self.header: Header | None = None  # of the last delimited file
        self.matrix_width: int | None = None  # of a sparse matrix
        self.notes: list[str] = []
        self._converter = Converter(self.names, request.nested_as_text)
        self._sparse = libfm.SparseReader(self.names, request.cuts)
        self._given = request.options.columns and listed_names(request.options.columns)
        self._first_part: tuple[Path, str, set[str] | None] | None = None

    @property
    def cuts(self) -> list[int] | None:
        return self._sparse.cuts

    @property
    def has_separate_labels(self) -> bool:
        return self._labels is not None

    def __iter__(self) -> Iterator[Block]:
        blocks = self._files() if self._paths else self._memory()
        blocks = (block for block in blocks if len(block.numbers))
        return blocks if self._labels is None else self._with_labels(blocks, self._labels)

    def _with_labels(self, blocks: Iterable[Block], labels: Any) -> Iterator[Block]:
        labels = memory.one_column(labels)
        done = 0
        for block in blocks:
            own = memory.sliced(labels, slice(done, done + len(block.numbers)))
            done += len(block.numbers)
            if done <= len(labels):
                column = self._converter.cells([Column(self.request.label, own)])
                yield dataclasses.replace(block, columns=block.columns | column)
        if done != len(labels):
            raise DataError(
                f"{self.name} has {plural(done, 'row')}, but {plural(len(labels), 'label')}"
            )

    def _memory(self) -> Iterator[Block]:
        if hasattr(self._data, "tocsr"):
            self.format, self.matrix_width = "libfm", self._data.shape[-1]
            return self._sparse.matrix_blocks(self._data, self.name)
        names = [self._given] if self._given else self.request.remembered
        batches = memory.read_memory(self._data, self.name, names, strict=bool(self._given))
        return self._typed(self.name, batches)

    def _typed(self, name: object, batches: Iterable[tuple[int, list[Column]]]) -> Iterator[Block]:
        done = 0
        for count, columns in batches:
            yield Block(f"{name}: row", done + 1 + np.arange(count), self._converter.cells(columns))
            done += count

    def _files(self) -> Iterator[Block]:
        for name in self._paths:
            for path in find_files(name):
                partition = _partition(name, path)
                for block in self._file(path):
                    count, values = len(block.numbers), list(partition.values())
                    places = self.names.select(partition)
                    own = {key: Cells.repeated(values[at], count) for key, at in places.items()}
                    yield dataclasses.replace(block, columns=own | block.columns)

    def _file(self, path: Path) -> Iterator[Block]:
        with open_binary(path) as file:
            if file.peek(4).startswith(parquet.SIGNATURE):  # type: ignore[attr-defined]
                for block in self._typed(path, parquet.read_parquet(path, file, self.names)):
                    self._expect_same_form(path, "table", block.columns)
                    yield block
                return
            with open_text(path, file, self.request.options.encoding) as text:
                yield from self._text(text)

    def _text(self, text: Text) -> Iterator[Block]:
        if not "".join(text.head).strip() and not self.request.sparse_format:
            return
        if json_records.is_json(text):
            self._expect_same_form(text.path, "table", None)
            yield from self._json(text)
        elif not self._given and (found := libfm.find_format(text, self.request.sparse_format)):
            self._expect_same_form(text.path, found, None)
            yield from self._sparse.text_blocks(text, found)
        else:
            yield from self._delimited(text)

    def _expect_same_form(
        self, path: Path, file_format: str, columns: Iterable[str] | None
    ) -> None:
        """Refuses a part that does not fit the first. JSON and libFM have no fixed `columns`."""
        keys = None if columns is None else {x for x in columns if not is_saved_index(x)}
        self.format = file_format
        self._first_part = self._first_part or (path, file_format, keys)
        first, first_format, first_keys = self._first_part
        if file_format != first_format:
            raise DataError(f"{path} is a {file_format} file, but {first} is a {first_format} file")
        if keys is not None and first_keys is not None and keys != first_keys:
            differing = ", ".join(sorted(keys ^ first_keys))[:400]
            raise DataError(f"{path} and {first} do not both have the columns {differing}")

    def _json(self, text: Text) -> Iterator[Block]:
        is_array, done = json_records.is_array(text), 0
        for lines, records in json_records.read_records(text, self.request.nested_as_text):
            try:
                columns = self._converter.cells(record_columns(records))
            except RecursionError:
                raise DataError(f"{text.path} has objects or lists nested too deeply") from None
            for key, cells in columns.items():
                if cells.declared == "string":  # JSON has no column types, and numbers come quoted
                    columns[key] = dataclasses.replace(cells, declared="")
            if is_array:  # which may all be on one line
                yield Block(f"{text.path}: object", done + 1 + np.arange(len(records)), columns)
            else:
                yield Block(f"{text.path}: line", np.array(lines), columns)
            done += len(records)

    def _delimited(self, text: Text) -> Iterator[Block]:
        request = self.request
        header = self.header = find_header(text, request.expected, self._given, request.remembered)
        places = self.names.select(header.names)
        self._expect_same_form(text.path, "table", places)
        if titles := sum(any(map(str.isalnum, line)) for line in text.head[: header.titles]):
            above = f"{plural(titles, 'line')} above line {header.titles + 1}"
            self.notes.append(f"{text.path}: {above} taken as a title")
        if request.remembered and not header.written and not self._given:
            self.notes.append(
                f"{text.path}: read without a header, as {','.join(header.names)[:200]}"
            )
        for _ in range(header.titles + header.written):
            text.readline()
        skipped = kept_empty = 0
        for lines, piece in prefetched(read_delimited(text, header.separator, len(header.names))):
            columns = [piece.columns[place] for place in places.values()]
            found = dict(zip(places, in_threads(Cells.of, columns, len(lines)), strict=True))
            read = dict(zip(places.values(), found.values(), strict=True))
            empty = _rows_equal_to([""] * len(header.names), piece, read)
            is_row = np.ones(len(lines), bool)
            is_row[empty] = self._are_rows(piece, lines[empty] - lines[0])
            is_row[_repeated_headers(header, piece, read)] = False
            kept_empty += int(is_row[empty].sum())
            if not is_row.all():
                skipped += int((~is_row).sum())
                found = {key: Cells(own.texts, own.codes[is_row]) for key, own in found.items()}
            yield Block(f"{text.path}: line", lines[is_row], found)
        if skipped:
            self.notes.append(f"{text.path}: skipped {plural(skipped, 'line')} without data")
        if kept_empty:
            self.notes.append(f"{text.path}: scored {plural(kept_empty, 'row')} of empty cells")

    def _are_rows(self, piece: Piece, empty_lines: np.ndarray) -> bool | list[bool]:
        """A blank line is no row, unless the file has one column. Separators alone are a row of
        empty cells, which only scoring has a use for."""
        if not self.request.keep_empty_rows or len(piece.columns) == 1 or not len(empty_lines):
            return self.request.keep_empty_rows
        written = piece.text.split("\n")
        return [not is_blank(written[line]) for line in empty_lines]


def _repeated_headers(header: Header, piece: Piece, read: dict[int, Cells]) -> np.ndarray:
    """The rows that are the header again, as in files that were joined end to end."""
    if header.written and len(header.names) > 1 and any(map(str.isalpha, "".join(header.names))):
        return _rows_equal_to(header.names, piece, read)
    return np.zeros(0, np.int64)


def _rows_equal_to(row: list[str], piece: Piece, read: dict[int, Cells]) -> np.ndarray:
    """The rows with just these cells. The columns that are `read` are quicker to search."""

    def equal(texts: pa.Array, cell: str) -> np.ndarray:
        return np.asarray(pc.equal(pc.utf8_trim(texts, " \t\ufeff"), cell))

    rows = np.arange(len(piece.columns[0]))
    for place in sorted(
        range(len(row)), key=lambda x: len(read[x].texts) if x in read else math.inf
    ):
        if place in read:
            found = equal(read[place].texts, row[place])
            rows = rows[found[read[place].codes[rows]]] if found.any() else rows[:0]
        else:
            rows = rows[equal(piece.columns[place].take(rows), row[place])]
        if not len(rows):
            break
    return rows


def _paths(data: Any) -> list[Path]:
    """The paths that `data` is, or none if it is something else."""
    items = data if isinstance(data, list | tuple) else [data]
    are_paths = all(isinstance(item, str | os.PathLike) for item in items)
    return list(map(Path, items)) if are_paths else []


def _partition(name: Path, file: Path) -> dict[str, str]:
    """Spark and Hive keep some columns in the names of subfolders, like `day=2024-01-31`."""
    folder = next(path for path in (name, *name.parents) if path.exists())  # above a pattern
    subfolders = file.parts[len(folder.parts) : -1]
    pairs = (urllib.parse.unquote(subfolder).partition("=") for subfolder in subfolders)
    return {
        column_key(key): value.replace("__HIVE_DEFAULT_PARTITION__", "")
        for key, sign, value in pairs
        if sign
    }

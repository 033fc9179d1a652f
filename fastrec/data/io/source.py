"""Detects the format of the data from its content, and dispatches to that format's reader."""

import dataclasses
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastrec.data import DataError
from fastrec.data.io.cells import Block, Cells, column_key, is_saved_index
from fastrec.data.io.columns import ColumnSelector
from fastrec.data.io.files import find_files, open_binary, partition_values
from fastrec.data.io.formats import frames, json_records, libfm, parquet
from fastrec.data.io.formats.delimited.header import Header
from fastrec.data.io.formats.delimited.reader import DelimitedReader
from fastrec.data.io.request import ReadRequest
from fastrec.data.io.text import TextReader, open_text
from fastrec.data.io.typed import CellConverter, TypedColumn
from fastrec.data.messages import plural

TABULAR = "tabular"  # every format with named columns, as opposed to `libfm.FORMATS`


@dataclass(frozen=True)
class SourceInfo:
    """What reading found out about a source, besides its cells."""

    format: str  # `TABULAR`, or one of `libfm.FORMATS`
    column_names: dict[str, str]  # by key, as written in the source
    object_keys: set[str]  # the columns that hold nested objects
    header: Header | None  # of the last delimited file
    cuts: list[int] | None  # see `libfm.SparseReader`
    matrix_width: int | None  # the number of columns of a sparse matrix
    separate_label: str | None  # the key of the labels, if they were given apart from the data
    notes: list[str]  # for the user

    @property
    def is_sparse(self) -> bool:
        """Whether the rows are weighted ids, as in libFM."""
        return self.format in libfm.FORMATS

    @property
    def has_header_line(self) -> bool:
        return self.header is not None and self.header.in_file


class _FileLayout(NamedTuple):
    path: Path
    format: str
    keys: set[str] | None  # None for JSON and libFM, which have no fixed columns


class Source:
    """One pass over the user's data. Call `blocks` once, and `info` when they are exhausted."""

    def __init__(self, data: Any, request: ReadRequest) -> None:
        self.request = request
        self._labels = None
        if isinstance(data, tuple) and len(data) == 2 and not _as_paths(data):
            data, self._labels = data
        self._data = data
        self._paths = _as_paths(data)
        self.name = f"the {type(data).__name__}"
        if self._paths:
            others = len(self._paths) - 1
            self.name = f"{self._paths[0]} and {others:,} more" if others else str(self._paths[0])
        self._selector = ColumnSelector(self.name, request)
        self._converter = CellConverter(self._selector, request.nested_as_text)
        self._sparse_reader = libfm.SparseReader(self._selector, request.cuts)
        self._format = TABULAR
        self._header: Header | None = None
        self._matrix_width: int | None = None
        self._first_file: _FileLayout | None = None
        self._notes: list[str] = []

    def blocks(self) -> Iterator[Block]:
        """Yields all rows of the data, in blocks that are not empty."""
        blocks = self._read_paths() if self._paths else self._read_memory()
        blocks = (block for block in blocks if len(block))
        return blocks if self._labels is None else self._attach_labels(blocks)

    def info(self) -> SourceInfo:
        return SourceInfo(
            format=self._format,
            column_names=self._selector.names,
            object_keys=self._selector.object_keys,
            header=self._header,
            cuts=self._sparse_reader.cuts,
            matrix_width=self._matrix_width,
            separate_label=None if self._labels is None else self.request.label,
            notes=self._notes,
        )

    def _read_memory(self) -> Iterator[Block]:
        if hasattr(self._data, "tocsr"):  # a SciPy sparse matrix
            self._format = "libfm"
            self._matrix_width = self._data.shape[-1]
            return self._sparse_reader.read_matrix(self._data, self.name)
        batches = frames.read_frame(self._data, self.name, self.request)
        return self._converter.to_blocks(self.name, batches)

    def _read_paths(self) -> Iterator[Block]:
        for given_path in self._paths:
            for path in find_files(given_path):
                partition = {
                    column_key(name): value
                    for name, value in partition_values(given_path, path).items()
                }
                for block in self._read_file(path):
                    yield self._attach_partition(block, partition)

    def _read_file(self, path: Path) -> Iterator[Block]:
        with open_binary(path) as file:
            if parquet.is_parquet(file):
                batches = parquet.read_parquet(path, file, self._selector)
                for block in self._converter.to_blocks(str(path), batches):
                    self._check_layout(path, TABULAR, block.columns)
                    yield block
            else:
                with open_text(path, file, self.request.options.encoding) as text:
                    yield from self._read_text(text)

    def _read_text(self, text: TextReader) -> Iterator[Block]:
        if not "".join(text.head).strip() and not self.request.sparse_format:
            return
        if json_records.is_json(text):
            self._check_layout(text.path, TABULAR, None)
            yield from json_records.read_json(text, self._converter)
            return
        if not self.request.given_names:
            sparse_format = libfm.detect_format(text, default=self.request.sparse_format)
            if sparse_format:
                self._check_layout(text.path, sparse_format, None)
                yield from self._sparse_reader.read_text(text, sparse_format)
                return
        reader = DelimitedReader(text, self.request, self._selector)
        self._header = reader.header
        self._check_layout(text.path, TABULAR, reader.positions)
        yield from reader.blocks()
        self._notes += reader.notes()

    def _check_layout(self, path: Path, file_format: str, columns: Iterable[str] | None) -> None:
        """Records a file's format, and raises if that or its columns differ from the first's."""
        keys = None if columns is None else {key for key in columns if not is_saved_index(key)}
        self._format = file_format
        if self._first_file is None:
            self._first_file = _FileLayout(path, file_format, keys)
        first = self._first_file
        if file_format != first.format:
            raise DataError(
                f"{path} is a {file_format} file, but {first.path} is a {first.format} file"
            )
        if keys is not None and first.keys is not None and keys != first.keys:
            differing = ", ".join(sorted(keys ^ first.keys))[:400]
            raise DataError(f"{path} and {first.path} do not both have the columns {differing}")

    def _attach_partition(self, block: Block, partition: dict[str, str]) -> Block:
        """Adds a constant column for each partition value, unless the file has that column."""
        values = list(partition.values())
        columns = {}
        for key, position in self._selector.select(partition).items():
            cells = Cells.constant(values[position], len(block))
            if self._format in libfm.FORMATS:  # in which every feature is a weighted id
                weights = np.ones(len(block), np.float32)
                cells = dataclasses.replace(cells, rows=cells.entry_rows(), weights=weights)
            columns[key] = cells
        return dataclasses.replace(block, columns=columns | block.columns)

    def _attach_labels(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """Adds the labels that were given apart from the data, as a column."""
        labels = frames.as_label_sequence(self._labels)
        row_count = 0
        for block in blocks:
            block_labels = frames.slice_rows(labels, slice(row_count, row_count + len(block)))
            row_count += len(block)
            if row_count <= len(labels):  # otherwise the rows are only counted, for the error
                column = self._converter.to_cells([TypedColumn(self.request.label, block_labels)])
                yield dataclasses.replace(block, columns=block.columns | column)
        if row_count != len(labels):
            raise DataError(
                f"{self.name} has {plural(row_count, 'row')}, but {plural(len(labels), 'label')}"
            )


def _as_paths(data: Any) -> list[Path]:
    """Returns the paths that `data` consists of, or an empty list if it is something else."""
    items = data if isinstance(data, list | tuple) else [data]
    are_paths = all(isinstance(item, str | os.PathLike) for item in items)
    return list(map(Path, items)) if are_paths else []

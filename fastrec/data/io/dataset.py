"""The result of reading: a dataset that was parsed once, and is then scanned column by column."""

import dataclasses
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastrec.data import DataError
from fastrec.data.io.cells import Block, Cells, DeclaredType, column_key
from fastrec.data.io.columns import key_and_parents
from fastrec.data.io.request import ReadRequest
from fastrec.data.io.source import Source
from fastrec.data.messages import spell_option
from fastrec.data.utils.arrays import checksum, first_true, from_buffers, to_buffers
from fastrec.data.utils.spill import SpillFile
from fastrec.data.utils.threads import thread_map


def read_dataset(data: Any, request: ReadRequest) -> "Dataset":
    """Reads a path, several paths, data in memory, or a pair of any of these and its labels."""
    return Dataset(Source(data, request))


class _SpilledArray(NamedTuple):
    offset: int
    length: int
    dtype: np.dtype


@dataclass(frozen=True)
class _SpilledCells:
    """Where the arrays of one `Cells` lie in the spill file."""

    text_data: _SpilledArray
    text_offsets: _SpilledArray
    codes: _SpilledArray
    rows: _SpilledArray | None
    weights: _SpilledArray | None
    declared_type: DeclaredType
    is_list: bool
    checksum: int


@dataclass(frozen=True)
class _SpilledBlock:
    location: str
    row_numbers: _SpilledArray
    columns: dict[str, _SpilledCells]


class Dataset:
    """A source's blocks of text cells, on disk. Its content never changes once it is read."""

    def __init__(self, source: Source) -> None:
        self.name = source.name
        self.options = source.request.options
        self.block_rows: list[slice] = []  # the rows of each block
        self.digest = 0  # a checksum of the cells, by which a resumed run recognises its data
        self._file = SpillFile()
        self._blocks: list[_SpilledBlock] = []
        self._derived: dict[tuple[str, str, int], _SpilledCells] = {}
        self._entry_count = 0
        for block in source.blocks():
            self._append(block)
        self.source = source.info()
        self.names = self.source.column_names

    def __len__(self) -> int:
        return self.block_rows[-1].stop if self.block_rows else 0

    @property
    def entries_per_column(self) -> int:
        """The mean number of entries in a column, which tells whether threads are worthwhile."""
        return self._entry_count // max(1, len(self.names))

    def require_column(self, name: str, option_name: str) -> str:
        """Returns the key of the column that an option names, or raises if there is none."""
        if column_key(name) not in self.names:
            raise DataError(
                f"{self.name} has no column {name!r} for {spell_option(option_name)}. "
                f"{self.columns_hint()}"
            )
        return column_key(name)

    def has_column(self, key: str) -> bool:
        """Tells whether the column exists. An object, even a null one, has every member."""
        return key in self.names or any(
            name in self.source.object_keys or (name in self.names and self.is_empty(name))
            for name in key_and_parents(key)
        )

    def is_empty(self, key: str) -> bool:
        return not any(cells.is_filled().any() for cells in self.column(key))

    def is_list(self, key: str) -> bool:
        return any(cells.is_list for cells in self._spilled_column(key))

    def declared_types(self, key: str) -> set[DeclaredType]:
        return {cells.declared_type for cells in self._spilled_column(key)} - {""}

    def block_keys(self, block: int) -> list[str]:
        """Returns the columns that were read in this block."""
        return list(self._blocks[block].columns)

    def cells(self, block: int, key: str) -> Cells:
        """Loads one column of one block. A column that the block lacks has no entries."""
        spilled = self._blocks[block].columns.get(key)
        if spilled is not None:
            return self._load_cells(spilled)
        weights = np.zeros(0, np.float32) if self.source.is_sparse else None
        return dataclasses.replace(Cells.without_entries(), weights=weights)

    def dense_cells(self, block: int, key: str) -> Cells:
        """Loads one column of one block, with one entry for each row."""
        return self.cells(block, key).to_dense(self._blocks[block].row_numbers.length)

    def column(self, key: str) -> Iterator[Cells]:
        """Yields the column's cells, block by block."""
        return (self.cells(block, key) for block in range(len(self._blocks)))

    def derived_column(
        self, key: str, variant: str, derive: Callable[[Cells], Cells]
    ) -> Iterator[Cells]:
        """Yields `derive(cells)` for each block. The results are cached on disk by `variant`."""
        for block in range(len(self._blocks)):
            cached = self._derived.get((key, variant, block))
            if cached is not None:
                yield self._load_cells(cached)
            else:
                cells = derive(self.cells(block, key))
                self._derived[key, variant, block] = self._spill_cells(cells)
                yield cells

    def columns_hint(self) -> str:
        """Lists the columns, for an error about one that is missing."""
        hint = f"Its columns are: {', '.join(self.names.values())[:400]}"
        if self.source.has_header_line:
            hint += f". If that line is no header, name the columns with {spell_option('columns')}"
        return hint

    def row_error(self, block: int, row: int | np.integer, problem: str) -> DataError:
        """Returns an error that names a block's row by its file and line."""
        spilled = self._blocks[block]
        return DataError(f"{spilled.location} {self._load(spilled.row_numbers)[row]} {problem}")

    def reject_invalid(
        self, block: int, key: str, cells: Cells, is_invalid: np.ndarray, reason: str
    ) -> None:
        """Raises for the first entry that holds an invalid text. `is_invalid` marks the texts."""
        entry = first_true(is_invalid[cells.codes]) if is_invalid.any() else None
        if entry is not None:
            text = cells.texts[cells.codes[entry]].as_py()
            quoted = repr(text[:40]) if text else "nothing"
            problem = f"has {quoted} as its {self.names.get(key, key)}; {reason}"
            raise self.row_error(block, cells.entry_rows()[entry], problem)

    def _append(self, block: Block) -> None:
        self.block_rows.append(slice(len(self), len(self) + len(block)))
        entry_count = sum(len(cells.codes) for cells in block.columns.values())
        self._entry_count += entry_count
        column_size = entry_count // max(1, len(block.columns))
        spilled = thread_map(self._spill_cells, block.columns.values(), column_size)
        columns = dict(zip(block.columns, spilled, strict=True))
        self._blocks.append(_SpilledBlock(block.location, self._spill(block.row_numbers), columns))
        checksums = sorted((key, cells.checksum) for key, cells in columns.items())
        self.digest = zlib.crc32(repr((len(self), checksums)).encode(), self.digest)

    def _spilled_column(self, key: str) -> list[_SpilledCells]:
        return [block.columns[key] for block in self._blocks if key in block.columns]

    def _spill_cells(self, cells: Cells) -> _SpilledCells:
        data, offsets = to_buffers(cells.texts)
        codes = cells.codes.astype(np.min_scalar_type(len(cells.texts)))
        return _SpilledCells(
            text_data=self._spill(data),
            text_offsets=self._spill(offsets),
            codes=self._spill(codes),
            rows=None if cells.rows is None else self._spill(cells.rows),
            weights=None if cells.weights is None else self._spill(cells.weights),
            declared_type=cells.declared_type,
            is_list=cells.is_list,
            checksum=checksum(data, offsets, codes, cells.rows, cells.weights),
        )

    def _load_cells(self, spilled: _SpilledCells) -> Cells:
        return Cells(
            texts=from_buffers(self._load(spilled.text_data), self._load(spilled.text_offsets)),
            codes=self._load(spilled.codes).astype(np.int32),
            rows=None if spilled.rows is None else self._load(spilled.rows),
            weights=None if spilled.weights is None else self._load(spilled.weights),
            declared_type=spilled.declared_type,
            is_list=spilled.is_list,
        )

    def _spill(self, array: np.ndarray) -> _SpilledArray:
        return _SpilledArray(self._file.append(array), len(array), array.dtype)

    def _load(self, spilled: _SpilledArray) -> np.ndarray:
        return self._file.read(spilled.offset, np.empty(spilled.length, spilled.dtype))

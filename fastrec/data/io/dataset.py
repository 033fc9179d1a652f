"""A source that has been parsed once, and whose columns can then be gone through one at a time."""

import dataclasses
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastrec.data import DataError
from fastrec.data.io import libfm
from fastrec.data.io.cells import Cells, DeclaredType, column_key
from fastrec.data.io.names import with_parents
from fastrec.data.io.source import Request, Source
from fastrec.data.messages import option
from fastrec.data.packed import pack, unpack
from fastrec.data.scratch import Scratch
from fastrec.data.threads import in_threads

_Place = tuple[int, int, np.dtype]  # an array's first byte in the scratch file, length and dtype


@dataclass(frozen=True)
class _StoredCells:
    places: list[_Place | None]  # of the text, its offsets, the codes, the rows and the weights
    declared: DeclaredType
    listed: bool
    checksum: int


class Dataset:
    """The cells lie on disk. `digest` changes with them."""

    def __init__(self, data: Any, request: Request) -> None:
        source = self.source = Source(data, request)
        self.name, self.options, self._scratch = source.name, request.options, Scratch()
        self.spans: list[slice] = []  # each block's rows
        self.digest = 0
        self._origins: list[tuple[str, _Place]] = []
        self._blocks: list[dict[str, _StoredCells]] = []
        self._derived: dict[tuple[str, str, int], _StoredCells] = {}
        all_entries = 0
        for block in source:
            self.spans.append(slice(len(self), len(self) + len(block.numbers)))
            self._origins.append((block.place, self._put(block.numbers)))
            entries = sum(len(cells.codes) for cells in block.columns.values())
            stored = in_threads(
                self._store, block.columns.values(), entries // max(1, len(block.columns))
            )
            all_entries += entries
            self._blocks.append(dict(zip(block.columns, stored, strict=True)))
            sums = sorted((key, cells.checksum) for key, cells in self._blocks[-1].items())
            self.digest = zlib.crc32(repr((len(self), sums)).encode(), self.digest)
        self.names = source.names.written  # by key
        self.mean_entries = all_entries // max(1, len(self.names))  # of a column
        self.is_sparse = source.format in libfm.FORMATS

    def __len__(self) -> int:
        return self.spans[-1].stop if self.spans else 0

    def find(self, name: str, role: str) -> str:
        """The key of the column that the option `role` names."""
        if column_key(name) not in self.names:
            raise DataError(
                f"{self.name} has no column {name!r} for {option(role)}. {self.listing()}"
            )
        return column_key(name)

    def listing(self) -> str:
        """The columns, for a message about one that is missing."""
        listing = f"Its columns are: {', '.join(self.names.values())[:400]}"
        if self.source.header and self.source.header.written:
            listing += f". If that line is no header, name the columns with {option('columns')}"
        return listing

    def has(self, key: str) -> bool:
        """Whether the column is there. An object that is there, or null, may lack any member."""
        return key in self.names or any(
            self.source.names.is_object(name) or (name in self.names and self.is_empty(name))
            for name in with_parents(key)
        )

    def is_empty(self, key: str) -> bool:
        return not any(cells.filled().any() for cells in self.column(key))

    def keys(self, block: int) -> list[str]:
        """The columns that were read in this block."""
        return list(self._blocks[block])

    def is_listed(self, key: str) -> bool:
        return any(block[key].listed for block in self._blocks if key in block)

    def declared_types(self, key: str) -> set[DeclaredType]:
        return {block[key].declared for block in self._blocks if key in block} - {""}

    def column(self, key: str) -> Iterator[Cells]:
        """The column's cells in each block."""
        return (self.cells(block, key) for block in range(len(self._blocks)))

    def derived_column(
        self, key: str, variant: str, derive: Callable[[Cells], Cells]
    ) -> Iterator[Cells]:
        """The column's cells after `derive`, which runs once for each block of each `variant`."""
        for block in range(len(self._blocks)):
            if stored := self._derived.get((key, variant, block)):
                yield self._load(stored)
            else:
                cells = derive(self.cells(block, key))
                self._derived[key, variant, block] = self._store(cells)
                yield cells

    def cells(self, block: int, key: str) -> Cells:
        return self._load(self._blocks[block].get(key))

    def _load(self, stored: _StoredCells | None) -> Cells:
        if stored is None:
            weights = np.zeros(0, np.float32) if self.is_sparse else None
            return dataclasses.replace(Cells.none(), weights=weights)
        arrays: list[Any] = [place and self._get(place) for place in stored.places]
        text, offsets, codes, rows, weights = arrays
        texts = unpack(text, offsets)
        return Cells(texts, codes.astype(np.int32), rows, weights, stored.declared, stored.listed)

    def error(self, block: int, row: int | np.integer, problem: str) -> DataError:
        place, numbers = self._origins[block]
        return DataError(f"{place} {self._get(numbers)[row]} {problem}")

    def refuse(self, block: int, key: str, cells: Cells, bad: np.ndarray, why: str) -> None:
        """Raises for the first entry whose text is marked as `bad`, if there is one."""
        for entry in np.flatnonzero(bad[cells.codes]) if bad.any() else ():
            text = cells.texts[cells.codes[entry]].as_py()
            found = repr(text[:40]) if text else "nothing"
            problem = f"has {found} as its {self.names.get(key, key)}; {why}"
            raise self.error(block, cells.entry_rows()[entry], problem)

    def _store(self, cells: Cells) -> _StoredCells:
        codes = cells.codes.astype(np.min_scalar_type(len(cells.texts)))
        arrays = (*pack(cells.texts), codes, cells.rows, cells.weights)
        places = [None if array is None else self._put(array) for array in arrays]
        return _StoredCells(places, cells.declared, cells.listed, checksum(*arrays))

    def _put(self, array: np.ndarray) -> _Place:
        return self._scratch.append(array), len(array), array.dtype

    def _get(self, place: _Place) -> np.ndarray:
        start, length, dtype = place
        return self._scratch.read(start, np.empty(length, dtype))


def checksum(*arrays: np.ndarray | None) -> int:
    total = 0
    for array in arrays:
        if array is not None:
            total = zlib.crc32(np.ascontiguousarray(array).data, total)
    return total

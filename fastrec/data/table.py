"""A source that has been read once, and whose columns can then be gone through one at a time."""

import zlib
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from fastrec.data import DataError
from fastrec.data.cells import Cells, plain
from fastrec.data.fields import pack, unpack
from fastrec.data.numbers import Parsed
from fastrec.data.scratch import Scratch
from fastrec.data.sources import Source, in_threads

_Place = tuple[int, int, np.dtype] | None  # of an array in the scratch file


class Table:
    """The cells lie on disk. `digest` changes with them."""

    def __init__(self, source: Source) -> None:
        self.source, self.name, self._scratch = source, source.name, Scratch()
        self.spans: list[slice] = []  # each block's rows
        self.lists: set[str] = set()
        self._lines: list[_Place] = []
        self._blocks: list[dict[str, list[_Place]]] = []
        self.digest = 0
        for block in source:
            self.spans.append(slice(len(self), len(self) + len(block.lines)))
            self.lists |= block.lists
            self._lines.append(self._put(block.lines))
            stored = dict(zip(block.columns, in_threads(self._store, block.columns.values())))  # noqa: B905
            self._blocks.append({name: places for name, (places, _) in stored.items()})
            sums = sorted((name, checksum) for name, (_, checksum) in stored.items())
            self.digest = zlib.crc32(repr(sums).encode(), self.digest)
        self.names = source.names
        self.sparse = source.form in ("libfm", "libffm")

    def __len__(self) -> int:
        return self.spans[-1].stop if self.spans else 0

    def find(self, name: str, option: str) -> str:
        if plain(name) not in self.names:
            raise DataError(f"{self.name} has no column {name!r} for {option}. {self.listing()}")
        return plain(name)

    def listing(self) -> str:
        return f"Its columns are: {', '.join(self.names.values())[:400]}"

    def cells(self, name: str) -> Iterator[tuple[slice, Cells]]:
        """Each block's rows, and their cells in this column."""
        for span, block in zip(self.spans, self._blocks, strict=True):
            if name in block:
                text, offsets, codes, rows, weights = map(self._get, block[name])
                yield span, Cells(unpack(text, offsets), codes.astype(np.int32), rows, weights)
            elif self.sparse and name != "label":
                none = np.zeros(0, np.int32)
                yield span, Cells(Cells.empty(0).texts, none, none, none.astype(np.float32))
            else:
                yield span, Cells.empty(span.stop - span.start)

    def parsed(
        self, name: str, parse: Callable[[pa.Array], Parsed], expected: str
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each block's distinct values and its rows' codes. A bad cell is refused by its line."""
        for block, (_, cells) in enumerate(self.cells(name)):
            values, bad = parse(cells.texts)
            for row in np.flatnonzero(bad[cells.codes])[:1] if bad.any() else ():
                text, column = cells.texts[cells.codes[row]].as_py(), self.names[name]
                found = repr(text[:40]) if text else "nothing"
                raise self.error(block, row, f"has {found} as its {column}; expected {expected}")
            yield values, cells.codes

    def error(self, block: int, row: int, problem: str) -> DataError:
        line = self._get(self._lines[block])[row]
        return DataError(f"{self.name}: {self.source.unit} {line} {problem}")

    def _store(self, cells: Cells) -> tuple[list[_Place], int]:
        codes = cells.codes.astype(np.min_scalar_type(len(cells.texts)))
        arrays, checksum = (*pack(cells.texts), codes, cells.rows, cells.weights), 0
        for array in arrays:
            checksum = checksum if array is None else zlib.crc32(array.data, checksum)
        return [self._put(array) for array in arrays], checksum

    def _put(self, array: np.ndarray | None) -> _Place:
        return None if array is None else (self._scratch.append(array), len(array), array.dtype)

    def _get(self, place: _Place) -> np.ndarray:
        return place and self._scratch.read(place[0], np.empty(*place[1:]))  # type: ignore[return-value]

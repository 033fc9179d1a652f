"""Finds held-out rows that repeat a training row, by a 64-bit hash of each row's values."""

import functools
import zlib
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from fastrec.data.arrays import positions_in_row, ranges
from fastrec.data.io.cells import blank
from fastrec.data.packed import pack
from fastrec.data.scratch import Scratch
from fastrec.data.tabular.fields import Field
from fastrec.data.tabular.splits import Repeats
from fastrec.data.tabular.values import Values

_ODD = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio


def _mixed(bits: np.ndarray) -> np.ndarray:
    """Spreads every bit over the whole word."""
    bits = bits ^ (bits >> np.uint64(32))
    bits *= _ODD
    bits ^= bits >> np.uint64(29)
    return bits


def _sums(terms: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The sum of each run of `counts` terms, modulo 2^64."""
    running = np.zeros(len(terms) + 1, np.uint64)
    np.cumsum(terms, out=running[1:])
    return np.diff(running[np.cumsum(counts)], prepend=np.uint64(0))


def _text_hashes(texts: pa.Array) -> np.ndarray:
    """Adds up each text's bytes, eight at a time, each word mixed with its place."""
    text, offsets = pack(texts)
    padded = np.append(text, np.zeros(8, np.uint8))
    words_at = np.ndarray(len(text) + 1, "<u8", padded, strides=(1,))
    lengths = np.diff(offsets)

    def words(starts: np.ndarray, left: np.ndarray) -> np.ndarray:
        """The bytes past a text's end are shifted out."""
        return words_at[starts] << (8 * (8 - np.clip(left, 1, 8))).astype(np.uint64)

    hashes = words(offsets[:-1], lengths)
    if len(long := np.flatnonzero(lengths > 8)):
        counts = (lengths[long] - 1) // 8
        places = 8 * ranges(np.ones_like(counts), counts)
        starts, left = np.repeat(offsets[long], counts), np.repeat(lengths[long], counts)
        terms = _mixed(words(starts + places, left - places) + _mixed(places.astype(np.uint64)))
        hashes[long] = _mixed(hashes[long]) + _sums(terms, counts)
    return hashes


def cell_hashes(field: Field, values: Values) -> tuple[np.ndarray, np.ndarray | None]:
    """A term of its row's hash for each entry, and the entries' rows. An empty cell gives 0."""
    if values.keys is not None:
        bits = _text_hashes(values.keys)
        is_empty = blank(values.keys)
    else:
        assert values.numbers is not None
        bits, is_empty = (values.numbers + 0.0).view(np.uint64), np.isnan(values.numbers)
    salt = _mixed(np.array([zlib.crc32(field.column.encode())], np.uint64))
    hashes = _mixed(_mixed(bits) + salt)
    hashes[is_empty] = 0
    hashes = hashes.take(values.cells.codes)
    if field.position is not None:  # in a vector, the order matters
        hashes = _mixed(hashes + positions_in_row(values.cells.entry_rows()).astype(np.uint64))
    if values.cells.weights is not None:
        hashes = _mixed(hashes + values.cells.weights.view(np.uint32))
    return hashes, values.cells.rows


class RowHashes:
    """The hashes of some rows' features, and the rows' targets, on disk."""

    def __init__(self) -> None:
        self._blocks: list[tuple[int, int]] = []  # each one's first byte and number of rows

    @functools.cached_property
    def _file(self) -> Scratch:
        return Scratch()

    def append(self, features: np.ndarray, targets: np.ndarray) -> None:
        self._blocks.append((self._file.append(features), len(features)))
        self._file.append(targets)

    def read(self, with_label: bool) -> Iterator[np.ndarray]:
        for start, count in self._blocks:
            hashes = self._file.read(start, np.empty(count, np.uint64))
            if with_label:
                targets = self._file.read(start + hashes.nbytes, np.empty(count, np.uint32))
                hashes += _mixed(targets.astype(np.uint64))
            yield hashes


def find_repeats(rows: RowHashes, earlier: Sequence[RowHashes]) -> Repeats:
    is_new = ~_found_in(rows, earlier, with_label=False)
    share = 0.0 if is_new.all() else _found_in(rows, earlier, with_label=True).mean()
    return Repeats(float(share), is_new)


def _found_in(rows: RowHashes, others: Sequence[RowHashes], with_label: bool) -> np.ndarray:
    """Which of the `rows` one of the `others` has too."""
    own = np.concatenate(list(rows.read(with_label)))
    order, found = np.argsort(own), np.zeros(len(own), bool)
    own = own[order]  # sorted keys are found far more quickly

    def search(gathered: list[np.ndarray]) -> None:
        if len(seen := np.sort(np.concatenate([own[:0], *gathered]))):
            found[order[seen.take(np.searchsorted(seen, own), mode="clip") == own]] = True

    gathered: list[np.ndarray] = []
    for hashes in (block for other in others for block in other.read(with_label)):
        gathered.append(hashes)
        if sum(map(len, gathered)) >= len(own):  # so that the time follows the rows
            search(gathered)
            gathered = []
    search(gathered)
    return found

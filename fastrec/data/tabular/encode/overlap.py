"""Finds the train/test overlap: the held-out rows that equal a training row.

Rows are compared by a 64-bit hash of their values, and not by their ids, which rare values share.
A row's hash is the sum of its cells' hashes, so the order of a list's entries does not matter.
"""

import functools
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastrec.data.parsing.column import ParsedCells
from fastrec.data.tabular.encoded import Overlap
from fastrec.data.tabular.fields import Field
from fastrec.data.utils.arrays import concat_ranges, positions_in_row, to_buffers
from fastrec.data.utils.spill import SpillFile
from fastrec.data.utils.strings import is_empty

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio


class CellHashes(NamedTuple):
    hashes: np.ndarray  # for each entry
    rows: np.ndarray | None  # as in `Cells`


def hash_cells(field: Field, parsed: ParsedCells) -> CellHashes:
    """Hashes each entry's value together with its column. A missing value hashes to 0."""
    cells = parsed.cells
    if parsed.keys is not None:
        bits, is_missing = _hash_strings(parsed.keys), is_empty(parsed.keys)
    else:
        assert parsed.numbers is not None
        bits = (parsed.numbers + 0.0).view(np.uint64)  # adding 0.0 turns -0.0 into 0.0
        is_missing = np.isnan(parsed.numbers)
    salt = _mix(np.array([zlib.crc32(field.column.encode())], np.uint64))
    hashes = _mix(_mix(bits) + salt)
    hashes[is_missing] = 0
    hashes = hashes.take(cells.codes)
    if field.position is not None:  # in a vector, the order matters
        hashes = _mix(hashes + positions_in_row(cells.entry_rows()).astype(np.uint64))
    if cells.weights is not None:
        hashes = _mix(hashes + cells.weights.view(np.uint32))
    return CellHashes(hashes, cells.rows)


def hash_rows(columns: Iterable[CellHashes], row_count: int) -> np.ndarray:
    """Sums each row's cell hashes, modulo 2^64."""
    row_hashes = np.zeros(row_count, np.uint64)
    for column in columns:
        if column.rows is None:
            row_hashes += column.hashes
        else:
            np.add.at(row_hashes, column.rows, column.hashes)
    return row_hashes


class RowHashes:
    """The hashes of a split's features, and its targets, on disk."""

    def __init__(self) -> None:
        self._blocks: list[tuple[int, int]] = []  # each one's offset and number of rows

    @functools.cached_property
    def _file(self) -> SpillFile:
        return SpillFile()  # opened on first use, since scoring writes no hashes

    def append(self, hashes: np.ndarray, targets: np.ndarray) -> None:
        self._blocks.append((self._file.append(hashes), len(hashes)))
        self._file.append(targets)

    def read(self, with_label: bool) -> Iterator[np.ndarray]:
        """Yields the hashes block by block: of the features alone, or with the label."""
        for offset, count in self._blocks:
            hashes = self._file.read(offset, np.empty(count, np.uint64))
            if with_label:
                target_bits = self._file.read(offset + hashes.nbytes, np.empty(count, np.uint32))
                hashes += _mix(target_bits.astype(np.uint64))
            yield hashes


def find_overlap(held_out: RowHashes, trained_on: Sequence[RowHashes]) -> Overlap:
    is_new = ~_is_in(held_out, trained_on, with_label=False)
    share = 0.0 if is_new.all() else _is_in(held_out, trained_on, with_label=True).mean()
    return Overlap(float(share), is_new)


def _is_in(rows: RowHashes, others: Sequence[RowHashes], with_label: bool) -> np.ndarray:
    """Marks the `rows` that one of the `others` has too. The others are streamed from disk."""
    queries = np.concatenate(list(rows.read(with_label)))
    order = np.argsort(queries)  # binary search is far faster for sorted queries
    queries = queries[order]
    found = np.zeros(len(queries), bool)
    blocks = (block for other in others for block in other.read(with_label))
    # Groups as large as the queries keep the total time proportional to the rows.
    for group in _regroup(blocks, len(queries)):
        keys = np.sort(group)
        nearest = keys.take(np.searchsorted(keys, queries), mode="clip")
        found[order[nearest == queries]] = True
    return found


def _regroup(blocks: Iterable[np.ndarray], min_size: int) -> Iterator[np.ndarray]:
    """Concatenates blocks into groups of at least `min_size` elements, except for the last."""
    pending: list[np.ndarray] = []
    for block in blocks:
        pending.append(block)
        if sum(map(len, pending)) >= min_size:
            yield np.concatenate(pending)
            pending = []
    if pending:
        yield np.concatenate(pending)


def _mix(bits: np.ndarray) -> np.ndarray:
    """Spreads every bit over the whole word, by xorshift and multiplication."""
    bits = bits ^ (bits >> np.uint64(32))
    bits *= _MULTIPLIER
    bits ^= bits >> np.uint64(29)
    return bits


def _hash_strings(texts: pa.Array) -> np.ndarray:
    """Sums each text's 8-byte words. Each word after the first is mixed with its offset."""
    data, offsets = to_buffers(texts)
    padded = np.append(data, np.zeros(8, np.uint8))
    word_at_byte = np.ndarray(len(data) + 1, "<u8", padded, strides=(1,))  # overlapping views
    lengths = np.diff(offsets)

    def load_words(starts: np.ndarray, bytes_left: np.ndarray) -> np.ndarray:
        """Loads a word at each start, and shifts out the bytes past its text's end."""
        return word_at_byte[starts] << (8 * (8 - np.clip(bytes_left, 1, 8))).astype(np.uint64)

    hashes = load_words(offsets[:-1], lengths)
    long = np.flatnonzero(lengths > 8)
    if len(long):
        word_counts = (lengths[long] - 1) // 8  # after the first
        word_offsets = 8 * concat_ranges(np.ones_like(word_counts), word_counts)
        starts = np.repeat(offsets[long], word_counts) + word_offsets
        bytes_left = np.repeat(lengths[long], word_counts) - word_offsets
        terms = _mix(load_words(starts, bytes_left) + _mix(word_offsets.astype(np.uint64)))
        hashes[long] = _mix(hashes[long]) + _segment_sums(terms, word_counts)
    return hashes


def _segment_sums(terms: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Sums consecutive segments of these lengths, modulo 2^64."""
    running = np.zeros(len(terms) + 1, np.uint64)
    np.cumsum(terms, out=running[1:])
    return np.diff(running[np.cumsum(counts)], prepend=np.uint64(0))

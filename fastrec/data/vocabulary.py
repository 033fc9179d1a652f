"""Counting a field's values and looking them up, in time that follows the rows and memory that
follows the vocabulary: blocks are gathered until they outweigh it, and only then is it hashed."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastrec.data.cells import Cells
from fastrec.data.fields import EMPTY, FIRST_VALUE, RARE, UNSEEN, Known, pack, unpack

LEAST_GATHERED = 1 << 18


def _summed(texts: list[pa.Array], counts: list[np.ndarray]) -> tuple[pa.Array, np.ndarray]:
    """Distinct texts, in the order in which they first come, and their counts."""
    coded = pa.concat_arrays(texts).dictionary_encode()
    sums = np.bincount(coded.indices.to_numpy(), np.concatenate(counts), len(coded.dictionary))
    return coded.dictionary, sums.astype(np.int64)


def learn(
    old: Known, blocks: Iterable[tuple[Cells, np.ndarray]], min_count: int
) -> tuple[Known, np.ndarray]:
    """Adds the values in each block's chosen rows. Old ids stay; new ones follow, by their text.

    Also returns the id that each new one's value had before, rare or unseen.
    """
    texts, counts = [unpack(old.text, old.offsets)], [old.counts]
    for cells, chosen in blocks:
        codes = cells.codes[chosen if cells.rows is None else chosen[cells.rows]]
        found = np.bincount(codes, minlength=len(cells.texts)) * ~cells.blank()
        texts.append(cells.texts.filter(found > 0))
        counts.append(found[found > 0])
        if sum(map(len, counts)) > 3 * len(counts[0]) + 4 * LEAST_GATHERED:
            texts, counts = ([x] for x in _summed(texts, counts))
    values, totals = _summed(texts, counts)
    ids = np.full(len(values), UNSEEN, np.int32)
    ids[: len(old.ids)] = old.ids
    new = np.flatnonzero((ids < FIRST_VALUE) & (totals >= min_count))
    new = new[pc.sort_indices(values.take(new)).to_numpy()]
    before = ids[new]
    ids[(ids == UNSEEN) & (totals > 1)] = RARE
    ids[new] = old.ids.max(initial=EMPTY) + 1 + np.arange(len(new))
    kept = ids != UNSEEN
    return Known(*pack(values.filter(kept)), ids[kept], totals[kept]), before


def look_up(known: Known, blocks: Iterable[Cells]) -> Iterator[tuple[Cells, np.ndarray]]:
    """Each block with the ids of its `texts`."""
    values, ids = unpack(known.text, known.offsets), np.append(known.ids, np.int32(UNSEEN))

    def found(gathered: list[Cells]) -> Iterator[tuple[Cells, np.ndarray]]:
        texts = pa.chunked_array([cells.texts for cells in gathered], values.type)
        own = ids[pc.index_in(texts, values).fill_null(len(values)).to_numpy()]
        for cells in gathered:
            yield cells, np.where(cells.blank(), np.int32(EMPTY), own[: len(cells.texts)])
            own = own[len(cells.texts) :]

    gathered: list[Cells] = []
    for cells in blocks:
        gathered.append(cells)
        if sum(len(x.texts) + len(x.codes) // 8 for x in gathered) >= len(values):
            yield from found(gathered)
            gathered = []
    yield from found(gathered)

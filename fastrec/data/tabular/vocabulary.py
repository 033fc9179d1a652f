"""Counts a field's values, and looks them up.

Time follows the rows and memory follows the vocabulary: blocks are gathered until they outweigh
the vocabulary, and only then is it hashed.
"""

import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastrec.data.io.cells import blank, dictionary_encoded
from fastrec.data.packed import pack, unpack
from fastrec.data.tabular.fields import EMPTY, FIRST_VALUE, RARE, UNSEEN, Field, Vocabulary
from fastrec.data.tabular.values import Values

LEAST_GATHERED = 1 << 18
LONGEST_SEEN_ONCE = 256  # bytes; a longer text that came once is prose, and is not kept


def _summed(keys: list[pa.Array], counts: list[np.ndarray]) -> tuple[pa.Array, np.ndarray]:
    """The distinct keys, in the order in which they first come, and their counts."""
    distinct, codes = dictionary_encoded(pa.concat_arrays(keys))
    return distinct, np.bincount(codes, np.concatenate(counts), len(distinct)).astype(np.int64)


def learn(field: Field, blocks: Iterable[tuple[Values, np.ndarray]]) -> tuple[Field, Vocabulary]:
    """Adds the values in each block's chosen rows. Old ids stay; new ones follow, by their text.

    Also returns the values that got a new id, each with the rare or unseen id that it had before.
    """
    old = field.vocabulary
    keys, counts = [unpack(old.text, old.offsets)], [old.counts]
    for values, chosen in blocks:
        codes = values.cells.codes[values.cells.in_rows(chosen)]
        found = np.bincount(codes, minlength=len(values.cells.texts)) * ~blank(values.keys)
        keys.append(pc.filter(values.keys, found > 0))
        counts.append(found[found > 0])
        if sum(map(len, counts)) > 3 * len(counts[0]) + 4 * LEAST_GATHERED:
            merged, totals = _summed(keys, counts)
            keys, counts = [merged], [totals]
    merged, totals = _summed(keys, counts)
    ids = np.full(len(merged), UNSEEN, np.int32)
    ids[: len(old.ids)] = old.ids
    new = np.flatnonzero((ids < FIRST_VALUE) & (totals >= field.min_count))
    new = new[pc.sort_indices(merged.take(new)).to_numpy()]
    promoted = Vocabulary(*pack(merged.take(new)), ids[new], totals[new])
    ids[(ids == UNSEEN) & (totals > 1)] = RARE
    ids[new] = field.size + np.arange(len(new))
    is_short = np.diff(pack(merged)[1]) <= LONGEST_SEEN_ONCE
    order = np.append(np.flatnonzero(ids != UNSEEN), np.flatnonzero((ids == UNSEEN) & is_short))
    vocabulary = Vocabulary(*pack(merged.take(order)), ids[order], totals[order])
    return dataclasses.replace(field, vocabulary=vocabulary), promoted


def look_up(
    vocabulary: Vocabulary, blocks: Iterable[Values]
) -> Iterator[tuple[Values, np.ndarray]]:
    """Each block with the ids of its keys."""
    count = np.count_nonzero(vocabulary.ids != UNSEEN)
    known = unpack(vocabulary.text, vocabulary.offsets)[:count]
    ids = np.append(vocabulary.ids[:count], np.int32(UNSEEN))

    def found(gathered: list[Values]) -> Iterator[tuple[Values, np.ndarray]]:
        keys = pa.chunked_array([values.keys for values in gathered], known.type)
        own = ids[pc.index_in(keys, known).fill_null(count).to_numpy()]
        for values in gathered:
            is_empty = blank(values.keys)
            yield values, np.where(is_empty, np.int32(EMPTY), own[: len(is_empty)])
            own = own[len(is_empty) :]

    gathered: list[Values] = []
    for values in blocks:
        gathered.append(values)
        if sum(len(x.cells.texts) + len(x.cells.codes) // 8 for x in gathered) >= 4 * count:
            yield from found(gathered)
            gathered = []
    if gathered:
        yield from found(gathered)

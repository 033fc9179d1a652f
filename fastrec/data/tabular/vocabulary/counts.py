"""Counts one field's values in the training rows, and assigns ids by frequency."""

import dataclasses
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastrec.data.parsing.column import ParsedCells
from fastrec.data.tabular.fields import FIRST_VALUE_ID, OOV_ID, RARE_ID, Field, Vocabulary
from fastrec.data.utils.arrays import to_buffers
from fastrec.data.utils.strings import dictionary_encode, is_empty

MIN_PENDING_KEYS = 1 << 20  # the blocks' counts are not merged before there are this many
MAX_SINGLETON_BYTES = 256  # a longer text that occurred once is prose, and is not kept


def add_values(
    field: Field, blocks: Iterable[ParsedCells], row_masks: Iterable[np.ndarray]
) -> tuple[Field, Vocabulary]:
    """Adds the values in each block's marked rows to the field's vocabulary.

    Existing ids stay, and new ones follow them in the order of their text. Returns the new field,
    and the values that got a new id, each with the rare or out-of-vocabulary id that it had before.
    """
    keys, counts = _count_keys(field.vocabulary, blocks, row_masks)
    ids = np.full(len(keys), OOV_ID, np.int32)
    ids[: len(field.vocabulary.ids)] = field.vocabulary.ids
    new = np.flatnonzero((ids < FIRST_VALUE_ID) & (counts >= field.min_count))
    new = new[pc.sort_indices(keys.take(new)).to_numpy()]
    promoted = Vocabulary(*to_buffers(keys.take(new)), ids[new], counts[new])
    ids[(ids == OOV_ID) & (counts > 1)] = RARE_ID
    ids[new] = field.size + np.arange(len(new))
    is_singleton = ids == OOV_ID
    is_short = np.diff(to_buffers(keys).offsets) <= MAX_SINGLETON_BYTES
    order = np.append(np.flatnonzero(~is_singleton), np.flatnonzero(is_singleton & is_short))
    vocabulary = Vocabulary(*to_buffers(keys.take(order)), ids[order], counts[order])
    return dataclasses.replace(field, vocabulary=vocabulary), promoted


def _count_keys(
    known: Vocabulary, blocks: Iterable[ParsedCells], row_masks: Iterable[np.ndarray]
) -> tuple[pa.Array, np.ndarray]:
    """Returns the distinct keys, with the `known` ones first, and their total counts.

    Merging hashes all keys anew. So the blocks' counts are collected until they outweigh the merged
    ones, which keeps the time proportional to the rows, and the memory to the vocabulary.
    """
    keys, counts = [known.keys()], [known.counts]
    for parsed, row_mask in zip(blocks, row_masks, strict=True):
        cells = parsed.cells
        codes = cells.codes[cells.entry_mask(row_mask)]
        block_counts = np.bincount(codes, minlength=len(cells.texts))
        is_counted = (block_counts > 0) & ~is_empty(parsed.keys)
        keys.append(pc.filter(parsed.keys, is_counted))
        counts.append(block_counts[is_counted])
        merged_size, pending_size = len(counts[0]), sum(map(len, counts[1:]))
        if pending_size > 2 * merged_size + MIN_PENDING_KEYS:
            merged_keys, merged_counts = _merge(keys, counts)
            keys, counts = [merged_keys], [merged_counts]
    return _merge(keys, counts)


def _merge(keys: list[pa.Array], counts: list[np.ndarray]) -> tuple[pa.Array, np.ndarray]:
    """Returns the distinct keys in order of first occurrence, and the sum of each one's counts."""
    distinct, codes = dictionary_encode(pa.concat_arrays(keys))
    return distinct, np.bincount(codes, np.concatenate(counts), len(distinct)).astype(np.int64)

"""Maps parsed values to a field's ids: numbers by bucket, and keys by vocabulary lookup."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastrec.data.parsing.column import ParsedCells
from fastrec.data.parsing.times import DAY, HOUR
from fastrec.data.tabular.fields import (
    CYCLE_LENGTHS,
    FIRST_VALUE_ID,
    MISSING_ID,
    OOV_ID,
    Field,
    Vocabulary,
)
from fastrec.data.utils.strings import is_empty


def bucket_ids(field: Field, numbers: np.ndarray) -> np.ndarray:
    """Returns the id of each number's quantile bucket, or of its hour or weekday."""
    if field.kind in CYCLE_LENGTHS:
        step = (HOUR if field.kind == "hour of day" else DAY) * field.per_second
        buckets = np.nan_to_num(numbers) // step % CYCLE_LENGTHS[field.kind]
    else:
        buckets = np.searchsorted(field.edges, numbers)
    return np.where(np.isnan(numbers), MISSING_ID, FIRST_VALUE_ID + buckets).astype(np.int32)


def vocabulary_ids(
    vocabulary: Vocabulary, blocks: Iterable[ParsedCells]
) -> Iterator[tuple[ParsedCells, np.ndarray]]:
    """Yields each block with the id of each of its keys.

    Arrow hashes the whole vocabulary for every lookup. So blocks are looked up together until they
    outweigh it, which keeps the time proportional to the rows, and the memory to the vocabulary.
    """
    size = np.count_nonzero(vocabulary.ids != OOV_ID)  # the values seen once come last
    known_keys = vocabulary.keys()[:size]
    ids = np.append(vocabulary.ids[:size], np.int32(OOV_ID))

    def look_up(group: list[ParsedCells]) -> Iterator[tuple[ParsedCells, np.ndarray]]:
        keys = pa.chunked_array([parsed.keys for parsed in group], known_keys.type)
        group_ids = ids[pc.index_in(keys, known_keys).fill_null(size).to_numpy()]
        start = 0
        for parsed in group:
            is_missing = is_empty(parsed.keys)
            block_ids = group_ids[start : start + len(is_missing)]
            yield parsed, np.where(is_missing, np.int32(MISSING_ID), block_ids)
            start += len(is_missing)

    pending: list[ParsedCells] = []
    pending_size = 0  # in keys, of which one takes about the memory of eight codes
    for parsed in blocks:
        pending.append(parsed)
        pending_size += len(parsed.cells.texts) + len(parsed.cells.codes) // 8
        if pending_size >= 4 * size:
            yield from look_up(pending)
            pending, pending_size = [], 0
    if pending:
        yield from look_up(pending)

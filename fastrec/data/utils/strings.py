"""Vectorised operations on Arrow arrays of strings. Masks are NumPy arrays of booleans."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastrec.data.utils.arrays import to_buffers


def matches(texts: pa.Array, pattern: str) -> np.ndarray:
    """Marks the texts in which the regular expression is found."""
    return pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)


def is_empty(texts: pa.Array) -> np.ndarray:
    """Marks the empty strings."""
    return pc.binary_length(texts).to_numpy() == 0


def is_in(texts: pa.Array, words: Sequence[str]) -> np.ndarray:
    """Marks the texts that equal one of the `words`. Longer texts are not even hashed."""
    longest = max((len(word.encode()) for word in words), default=-1)
    found = np.diff(to_buffers(texts).offsets) <= longest
    if found.any():
        found[found] = np.asarray(pc.is_in(texts.filter(found), pa.array(words, texts.type)))
    return found


def any_has_byte(texts: pa.Array, characters: bytes) -> bool:
    """Tells whether any text has one of these bytes. This is far faster than a pattern."""
    data = to_buffers(texts).data.tobytes()
    return any(character in data for character in characters)


def any_contains(texts: pa.Array, substring: str) -> bool:
    """Tells whether any text contains the substring."""
    return bool(pc.any(pc.match_substring(texts, substring)).as_py())


def replace_where(texts: pa.Array, mask: np.ndarray, new: pa.Array | list[str]) -> pa.Array:
    """Replaces the texts that `mask` marks by the `new` ones, in order."""
    if not mask.any():
        return texts
    return pc.replace_with_mask(texts, pa.array(mask), pa.array(new, texts.type))


def dictionary_encode(values: pa.Array | pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """Returns the distinct values in order of first occurrence, and each value's index there."""
    encoded = pc.dictionary_encode(values, null_encoding="encode")
    if isinstance(encoded, pa.ChunkedArray):
        encoded = encoded.combine_chunks()
    return encoded.dictionary, encoded.indices.to_numpy()

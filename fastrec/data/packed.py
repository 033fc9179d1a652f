"""Arrow's strings as two NumPy arrays, which is how they are stored."""

from typing import Any

import numpy as np


def pack(texts: Any) -> tuple[np.ndarray, np.ndarray]:
    """An Arrow array of large strings as its bytes, and where each string starts in them."""
    _, offsets, text = texts.buffers()
    if not len(texts):
        return np.zeros(0, np.uint8), np.zeros(1, np.int64)
    starts = np.frombuffer(offsets, np.int64)[texts.offset :][: len(texts) + 1]
    return np.frombuffer(text or b"", np.uint8)[starts[0] : starts[-1]], starts - starts[0]


def unpack(text: np.ndarray, offsets: np.ndarray) -> Any:
    import pyarrow as pa  # synthetic rows train without it

    return pa.LargeStringArray.from_buffers(len(offsets) - 1, *map(pa.py_buffer, (offsets, text)))

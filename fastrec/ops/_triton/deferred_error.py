"""Deferred device-side errors: a kernel reports a value out of range, and the host never waits."""

import functools
from collections.abc import Callable

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

_all_buffers: list[np.ndarray] = []


class DeferredError:
    """A `with` block gives a launch an error buffer: `size` zeros in pinned host memory.

    The first block that ends after a kernel has written to it raises `IndexError`, with the message
    that `describe` makes of the buffer. On a GPU that is usually the next call's block, so the
    kernel also makes its result NaN.
    """

    def __init__(self, size: int, describe: Callable[[list[int]], str]) -> None:
        self._size = size
        self._describe = describe

    @functools.cached_property
    def _tensor(self) -> Tensor:
        with torch.inference_mode(False):
            pinned = torch.cuda.is_available()
            return torch.zeros(self._size, dtype=torch.int64, device="cpu", pin_memory=pinned)

    @functools.cached_property
    def _array(self) -> np.ndarray:
        array = self._tensor.numpy()
        _all_buffers.append(array)
        return array

    def __enter__(self) -> Tensor:
        return self._tensor

    def __exit__(self, *_: object) -> None:
        if self._array.tobytes().strip(b"\0"):  # This is quicker than `any()`.
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()  # The report is then whole, and no other is on its way.
            message = self._describe(self._array.tolist())
            # A second report about the same batch would otherwise fail a later, valid call.
            for buffer in _all_buffers:
                buffer.fill(0)
            raise IndexError(message)


def range_error(message: str) -> DeferredError:
    """Returns an error for `check_range`. `message` has the placeholders `value` and `limit`."""

    def describe(buffer: list[int]) -> str:
        value, limit_plus_one = buffer
        return message.format(value=value, limit=limit_plus_one - 1)

    return DeferredError(2, describe)


@triton.jit
def check_range(errors, values, limit, end, mask):
    """Returns whether any masked value lies outside of [0, end), and reports one if so.

    The `limit` for the message is stored plus one, so that a report is never all zeros.
    """
    invalid = ((values < 0) | (values >= end)) & mask
    zeros = tl.zeros(values.shape, tl.int32)  # Every value is stored at the same address.
    tl.store(errors + zeros, values.to(tl.int64), invalid)
    tl.store(errors + zeros + 1, tl.cast(limit, tl.int64) + 1, invalid)
    return tl.max(invalid.to(tl.int32)) > 0

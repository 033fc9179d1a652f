"""Checks in a kernel that values lie in a range, and reports one that does not."""

import triton
import triton.language as tl

from fastrec.ops._core.deferred_error import DeferredError


def range_error(message: str, stops_step: bool = True) -> DeferredError:
    """Returns an error for `check_range`. `message` has the placeholders `value` and `limit`."""

    def describe(buffer: list[int]) -> str:
        value, limit_plus_one = buffer
        return message.format(value=value, limit=limit_plus_one - 1)

    return DeferredError(2, describe, stops_step)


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

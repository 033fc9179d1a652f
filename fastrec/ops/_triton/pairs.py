"""The index of a pair of fields in a packed upper triangle, whose rows follow one another."""

import triton
import triton.language as tl


@triton.jit
def pair_index(i, j, N):
    """Returns the index of two different fields, in either order, among the pairs i < j."""
    first, second = tl.minimum(i, j), tl.maximum(i, j)
    return first * (2 * N - first - 1) // 2 + second - first - 1


@triton.jit
def triangle_index(i, j, N: tl.constexpr, DIAGONAL: tl.constexpr):
    """Returns `pair_index` if DIAGONAL is 0, and the index among the pairs i <= j if it is 1."""
    if N > 2**15:
        i, j = i.to(tl.int64), j.to(tl.int64)
    # The pairs i <= j of N fields are in the order of the pairs i < j + 1 of N + 1 fields.
    return pair_index(tl.minimum(i, j), tl.maximum(i, j) + DIAGONAL, N + DIAGONAL)

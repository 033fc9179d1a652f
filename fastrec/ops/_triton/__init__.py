"""What the Triton kernels share: tiles, products and staged sums.

Model sizes and strides are compile-time constants and the batch size is not, so a new batch
compiles nothing. Launchers use plain Python arithmetic: `triton.cdiv` takes microseconds there.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops._core.torch_compat import tf32_enabled
from fastrec.ops._triton.launcher import INTERPRETED
from fastrec.ops._triton.launcher import launch as launch
from fastrec.ops._triton.replay import scratch

MIN_DOT = 16  # the shortest side that tl.dot takes
PROGRAMS = 264  # two for each multiprocessor of an H100: what a split reduction aims for
_NO_BFLOAT16 = tl.constexpr(INTERPRETED)  # whose arithmetic the interpreter gets wrong

kernel = triton.jit(do_not_specialize=["batch", "parts"])


def cdiv(size: int, step: int) -> int:
    return -(-size // step)


def block(size: int, most: int, least: int = MIN_DOT) -> int:
    """The power of two that covers `size`, within limits."""
    return max(least, min(most, 1 << max(size - 1, 0).bit_length()))


def by_rows(tensor: Tensor) -> Tensor:
    """`tensor` with strides that do not depend on the batch: a copy, unless that is outermost."""
    if tensor.is_contiguous():
        return tensor
    row, *inner = tensor.stride()
    return tensor if max(inner, default=0) <= max(row, 1) and row != 1 else tensor.contiguous()


def precision() -> str:
    """How float32 tiles are multiplied: in TF32 if torch's own products are, or else as three
    bfloat16 pieces each, which hold all 24 bits and still run on the tensor cores."""
    if tf32_enabled():
        return "tf32"
    return "ieee" if INTERPRETED else "pieces"


def partial_sums(result: Tensor, tiles: int, steps: int, programs: int = PROGRAMS) -> Tensor:
    """Room for a parameter's gradient, summed in parts over `steps` blocks of the batch.

    Adding the parts afterwards, unlike atomics, gives the same bits on every run.
    """
    parts = max(1, min(steps, programs // max(tiles, 1)))
    return scratch(result, (parts, *result.shape), torch.float32)


def add_parts(sums: Tensor, result: Tensor) -> None:
    """The sum of `partial_sums`, into a contiguous `result`."""
    size = result.numel()
    width = 32 if size < 2**15 else 256  # small results come in many parts
    launch(_add_parts, cdiv(size, width), sums, result, sums.shape[0], size, 1024 // width, width)


@kernel
def _add_parts(sums, result, parts, SIZE: tl.constexpr, PARTS: tl.constexpr, WIDTH: tl.constexpr):
    at = span(tl.program_id(0), WIDTH)
    total = tl.zeros((PARTS, WIDTH), tl.float32)
    for step in range(tl.cdiv(parts, PARTS)):
        total += load_tile(sums, span(step, PARTS), at, parts, SIZE, (SIZE, 1))
    tl.store(result + at, tl.sum(total, 0), at < SIZE)


@triton.jit
def span(index, SIZE: tl.constexpr):
    """The positions in block `index`, 64 bits wide."""
    return tl.cast(index, tl.int64) * SIZE + tl.arange(0, SIZE)


@triton.jit
def load_tile(pointer, rows, columns, height, width, strides):
    """A tile of a [height, width] matrix, with zeros outside it."""
    offsets = rows[:, None] * strides[0] + columns[None, :] * strides[1]
    inside = (rows < height)[:, None] & (columns < width)[None, :]
    return tl.load(pointer + offsets, inside, other=0.0)


@triton.jit
def store_tile(pointer, rows, columns, height, width, tile):
    """Into a contiguous [height, width] matrix."""
    inside = (rows < height)[:, None] & (columns < width)[None, :]
    tl.store(pointer + rows[:, None] * width + columns[None, :], tile, inside)


@triton.jit
def leading(x):
    """The first 8 bits of float32 values as bfloat16, and exactly what is left."""
    bits = x.to(tl.int32, bitcast=True)  # conversions run at an eighth of the rate of these
    wide = (bits & -65536).to(tl.float32, bitcast=True)
    piece = wide if _NO_BFLOAT16 else (bits >> 16).to(tl.int16).to(tl.bfloat16, bitcast=True)
    return piece, x - wide


@triton.jit
def _pieces(x):
    high, rest = leading(x)
    middle, rest = leading(rest)
    low, _ = leading(rest)
    return high, middle, low


@triton.jit
def multiply_add(a, b, total, like, PRECISION: tl.constexpr):
    """total + a @ b, with the operands in the dtype that the pointer `like` holds.

    `total` may be None. See `precision` for float32.
    """
    dtype = like.dtype.element_ty
    a, b = a.to(dtype), b.to(dtype)
    if dtype != tl.float32:
        result = tl.dot(a, b, total)
    elif PRECISION != "pieces":
        result = tl.dot(a, b, total, input_precision=PRECISION)
    else:
        a1, a2, a3 = _pieces(a)
        b1, b2, b3 = _pieces(b)
        small = tl.dot(a2, b2, tl.dot(a3, b1, tl.dot(a1, b3)))
        small = tl.dot(a2, b1, tl.dot(a1, b2, small))
        # An infinity makes its small pieces NaN. The bound drops that, and leaves the outcome
        # to the leading pieces.
        result = tl.dot(a1, b1, tl.where(small > -3e38, small, -3e38))
        if total is not None:
            result += total  # apart, since the tensor cores round their sums towards zero
    return result


@triton.jit
def pair_index(i, j, N):
    """The place of two different fields, in either order, among the pairs i < j."""
    first, second = tl.minimum(i, j), tl.maximum(i, j)
    return first * (2 * N - first - 1) // 2 + second - first - 1

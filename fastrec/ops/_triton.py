"""What the Triton kernels share: tiles, products, launching and staged sums.

Model sizes are compile-time constants and the batch size is not, so a new batch compiles nothing.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy
import torch
import triton
import triton.language as tl
from torch import Tensor

INTERPRETED = triton.knobs.runtime.interpret
MIN_DOT = 16  # the shortest side that tl.dot takes
MAX_REGISTERS = 255
PROGRAMS = 264  # two for each multiprocessor of an H100: what a split reduction aims for

kernel = triton.jit(do_not_specialize=["batch"])


def launch(function: Any, programs: int, *args: Any, **constants: Any) -> None:
    """Runs a kernel on a flat grid, the only axis that is not limited to 65,535 programs."""
    if programs == 0:
        return
    if not INTERPRETED:
        # Left to itself, the assembler spills a few bytes to reach a rounder register count.
        function[(programs,)](*args, maxnreg=MAX_REGISTERS, **constants)
        return
    # The interpreter's bfloat16 arithmetic is wrong, so it gets float32 copies of the storage.
    wide = [_widened(x) if getattr(x, "dtype", None) == torch.bfloat16 else x for x in args]
    before = [x.clone() if x is not y else None for x, y in zip(wide, args, strict=True)]
    with numpy.errstate(all="ignore"):  # a GPU would not warn of NaN either
        function[(programs,)](*wide, **constants)
    for original, copy, old in zip(args, wide, before, strict=True):
        if old is not None and not torch.equal(copy.view(torch.int32), old.view(torch.int32)):
            original.copy_(copy)


def _widened(tensor: Tensor) -> Tensor:
    storage = tensor.new_empty(0).set_(tensor.untyped_storage())
    return storage.float().as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def block(size: int, most: int, least: int = MIN_DOT) -> int:
    """The power of two that covers `size`, within limits."""
    return max(least, min(most, triton.next_power_of_2(size)))


def precision() -> str:
    """How float32 tiles are multiplied: as torch's own products are."""
    return "tf32" if torch.backends.cuda.matmul.fp32_precision == "tf32" else "ieee"


def partial_sums(result: Tensor, tiles: int, steps: int) -> Tensor:
    """Room for a parameter's gradient, summed in parts over `steps` blocks of the batch.

    Adding the parts afterwards, unlike atomics, gives the same bits on every run.
    """
    parts = max(1, min(steps, PROGRAMS // max(tiles, 1)))
    return result.new_empty((parts, *result.shape), dtype=torch.float32)


class Alarm:
    """How a kernel reports a value out of range, with no wait for the GPU.

    The kernel writes to pinned host memory, and gives NaN for the row. The error is raised by the
    first call that finds the report, which on a GPU is usually the next one.
    """

    def __init__(self, message: str) -> None:
        self._message = message

    @functools.cached_property
    def _report(self) -> Tensor:
        """The offending value, and the limit plus 1; zeros until then."""
        with torch.inference_mode(False):
            return torch.zeros(
                2, dtype=torch.int64, device="cpu", pin_memory=torch.cuda.is_available()
            )

    @contextlib.contextmanager
    def armed(self) -> Iterator[Tensor]:
        try:
            yield self._report
        finally:  # or a report would outlive another alarm's error, and fail a sound call
            self._raise_report()

    def _raise_report(self) -> None:
        if self._report.numpy()[1]:
            if torch.cuda.is_available():
                torch.cuda.synchronize()  # so that the report is whole
            value, limit = self._report.tolist()
            self._report.zero_()
            raise IndexError(self._message.format(value=value, limit=limit - 1))


@triton.jit
def sound_alarm(report, values, limit, end, mask):
    """Whether any of the masked `values` is negative or reaches `end`. Reports one if so."""
    bad = ((values < 0) | (values >= end)) & mask
    same = tl.zeros(values.shape, tl.int32)
    tl.store(report + same, values.to(tl.int64), bad)
    tl.store(report + same + 1, tl.cast(limit, tl.int64) + 1, bad)
    return tl.max(bad.to(tl.int32)) > 0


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
def multiply_add(a, b, total, like, PRECISION: tl.constexpr):
    """total + a @ b, with the operands in the dtype that the pointer `like` holds."""
    dtype = like.dtype.element_ty
    return tl.dot(a.to(dtype), b.to(dtype), total, input_precision=PRECISION)


@triton.jit
def pair_index(i, j, N):
    """The place of two different fields, in either order, among the pairs i < j."""
    first, second = tl.minimum(i, j), tl.maximum(i, j)
    return first * (2 * N - first - 1) // 2 + second - first - 1

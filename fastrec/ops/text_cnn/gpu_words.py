"""How `text_cnn`'s kernels find the words of a text."""

# mypy: allow-untyped-defs

from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops._triton import cdiv, launch, span
from fastrec.ops._triton.launcher import compiling_only
from fastrec.ops._triton.replay import scratch

_prepared: set[tuple[Any, ...]] = set()


@triton.jit
def text_length(lengths, rows, real, columns):
    if lengths is None:
        length = tl.where(real, columns, 0).to(tl.int64)
    else:
        length = tl.load(lengths + rows, real, other=0).to(tl.int64)
    return length


@triton.jit
def words_at(tokens, rows, at, length, columns, V):
    """The words at these places, or V outside the text or the table."""
    end = tl.maximum(tl.minimum(length, columns), 0).to(tl.uint32)
    word = tl.load(tokens + rows * columns + at, at.to(tl.uint32) < end, other=-1).to(tl.int64)
    return tl.minimum(word.to(tl.uint64), tl.cast(V, tl.uint64)).to(V.dtype)


def dense(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.contiguous()


@triton.jit
def _by_taps(
    weight, matrix, W: tl.constexpr, F: tl.constexpr, C: tl.constexpr, SIZE: tl.constexpr
):  # fmt: skip
    tap = (tl.program_id(0) // triton.cdiv(C, SIZE)).to(tl.int64)
    c = span(tl.program_id(0) % triton.cdiv(C, SIZE), SIZE)
    values = tl.load(weight + tap % F * W[0] + c * W[1] + tap // F * W[2], c < C)
    tl.store(matrix + tap * C + c, values, c < C)


def by_taps(weight: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """The filters as `[T * F, C]`, with the channels together for whole loads."""
    filters, channels, taps = weight.shape
    matrix = scratch(weight, (taps * filters, channels), dtype)
    programs = taps * filters * cdiv(channels, 256)
    launch(_by_taps, programs, weight, matrix, weight.stride(), filters, channels, 256)
    return matrix


def by_either_route(run: Callable[..., None], *args: Any) -> None:
    """Calls `run(projected, tokens, table, weight, *rest)`, on the route that suits the batch.

    A model's first call compiles the other route too, so that no later batch size has to.
    """
    tokens, table, weight, *rest = args
    projected = _projects_table(tokens, table, weight)
    model = run, weight.shape, *[getattr(x, "dtype", x) for x in args]
    if model not in _prepared:
        _prepared.add(model)
        with compiling_only():
            run(not projected, tokens, table[:1], weight, *rest)
    run(projected, *args)


def _projects_table(tokens: Tensor, table: Tensor, weight: Tensor) -> bool:
    """Whether multiplying the whole table once is less work than multiplying each token."""
    filters, channels, taps = weight.shape
    growth = max(1, taps * filters // max(channels, 1))  # from the table to its projections
    return 0 < table.shape[0] * growth * 3 // 2 <= tokens.numel()

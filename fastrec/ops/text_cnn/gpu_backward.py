"""`text_cnn`'s gradients in Triton, which visit the winning windows only.

A use is one word of a winning window, in [B, F, T]. For a small table, uses are summed into the
gradient of its projections, and one product gives the table's. For a large one they are sorted by
word and summed in that order. Neither needs atomics.
"""

# mypy: allow-untyped-defs

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops._triton import block, by_rows, cdiv, launch, load_tile, span
from fastrec.ops._triton.product import product
from fastrec.ops._triton.replay import replayed, scratch
from fastrec.ops.text_cnn.gpu_words import by_either_route, by_taps, dense, text_length, words_at

WEIGHT = 64, 64, 4, 1  # uses and channels in a tile, warps and stages
SCATTER = 128, 4  # uses that are compared with each other in one step, and warps
CLEARED = 2048
SORTED = 32, 128, 16  # uses and channels in a tile, and sorted uses for each program

_kernel = triton.jit(do_not_specialize=["batch", "columns", "V", "frozen"])


@triton.jit
def _uses(grad, tokens, lengths, where, rows, f, t, batch, columns, V,
          G: tl.constexpr, F: tl.constexpr, LEFT: tl.constexpr):  # fmt: skip
    """Each use's word, or V, and its window's gradient."""
    place = tl.load(where + rows * F + f, rows < batch, other=-1)
    length = text_length(lengths, rows, rows < batch, columns)
    word = words_at(tokens, rows, place + t - LEFT, tl.where(place >= 0, length, 0), columns, V)
    scale = tl.load(grad + rows * G[0] + f * G[1], rows < batch, other=0.0).to(tl.float32)
    return word, tl.where(place >= 0, scale, 0.0)


@_kernel
def _backward_weight(
    grad, tokens, lengths, where, batch, columns, V, table, dweight, dbias,
    G: tl.constexpr, F: tl.constexpr, T: tl.constexpr, LEFT: tl.constexpr,
    TABLE: tl.constexpr, C: tl.constexpr, USES: tl.constexpr, CHANNELS: tl.constexpr,
):  # fmt: skip
    BLOCKS: tl.constexpr = max(1, triton.cdiv(C, CHANNELS))
    tap, c = (tl.program_id(0) // BLOCKS).to(tl.int64), span(tl.program_id(0) % BLOCKS, CHANNELS)
    f, t = tap // T, tap % T
    total = tl.zeros((USES, CHANNELS), tl.float32)
    scales = tl.zeros((USES,), tl.float32)
    for step in range(tl.cdiv(batch, USES)):
        rows = span(step, USES)
        word, scale = _uses(grad, tokens, lengths, where, rows, f, t, batch, columns, V, G, F, LEFT)
        vectors = load_tile(table, word.to(tl.int64), c, V, C, TABLE)
        total += tl.where(word < V, scale, 0.0)[:, None] * vectors
        scales += scale
    if dweight is not None:
        tl.store(dweight + (f * C + c) * T + t, tl.sum(total, 0), c < C)
    if dbias is not None:
        tl.store(dbias + f, tl.sum(scales), tl.program_id(0) % (BLOCKS * T) == 0)


@_kernel
def _clear(matrix, V, WIDTH: tl.constexpr, SIZE: tl.constexpr):
    at = span(tl.program_id(0), SIZE)
    tl.store(matrix + at, 0.0, at < V.to(tl.int64) * WIDTH)


@_kernel
def _scatter(
    grad, tokens, lengths, where, batch, columns, V, frozen, slopes,
    G: tl.constexpr, F: tl.constexpr, T: tl.constexpr, LEFT: tl.constexpr, USES: tl.constexpr,
):  # fmt: skip
    # A program owns one column of slopes [V, T * F]. In a step, a word's first use adds them all.
    tap, lane = tl.program_id(0), tl.arange(0, USES)
    for step in tl.range(tl.cdiv(batch, USES), num_stages=1):
        word, scale = _uses(
            grad, tokens, lengths, where, span(step, USES), tap % F, tap // F,
            batch, columns, V, G, F, LEFT,
        )  # fmt: skip
        same = word.to(tl.int32)[:, None] == word.to(tl.int32)[None, :]
        first = tl.min(tl.where(same, lane[:, None], USES), 0) == lane
        adds = first & (word < V) & (word != frozen)
        target = slopes + word.to(tl.int64) * (T * F) + tap
        total = tl.load(target, adds) + tl.sum(tl.where(same, scale[:, None], 0.0), 0)
        tl.debug_barrier()  # several threads may hold one value: all read before one writes
        tl.store(target, total, adds)
        tl.debug_barrier()


@_kernel
def _list_uses(
    grad, tokens, lengths, where, batch, columns, V, frozen, words, scales,
    G: tl.constexpr, F: tl.constexpr, T: tl.constexpr, LEFT: tl.constexpr, SIZE: tl.constexpr,
):  # fmt: skip
    use = span(tl.program_id(0), SIZE)  # in [B, T, F]
    rows, f, t = use // (T * F), use % F, use // F % T
    word, scale = _uses(grad, tokens, lengths, where, rows, f, t, batch, columns, V, G, F, LEFT)
    tl.store(words + use, tl.where((word == frozen) | (word == V), -1, word), rows < batch)
    tl.store(scales + use, scale, rows < batch)


@triton.jit(do_not_specialize=["count"])
def _sum_sorted(
    words, order, scales, weight, dtable, count, C: tl.constexpr, TAPS: tl.constexpr,
    USES: tl.constexpr, CHANNELS: tl.constexpr, SHARE: tl.constexpr,
):  # fmt: skip
    # A program sums the runs of one word each that start within its share of the sorted uses.
    c = span(tl.program_id(0) % triton.cdiv(C, CHANNELS), CHANNELS)
    begin = (tl.program_id(0) // triton.cdiv(C, CHANNELS)).to(tl.int64) * SHARE
    for start in range(begin, tl.minimum(begin + SHARE, count)):
        word = tl.load(words + start)
        if (word >= 0) & (word != tl.load(words + start - 1, start > 0, other=-1)):
            total = tl.zeros((USES, CHANNELS), tl.float32)
            first = start
            while tl.load(words + first, first < count, other=-1) == word:
                at = first + tl.arange(0, USES)
                same = tl.load(words + at, at < count, other=-1) == word
                use = tl.load(order + at, at < count, other=0)
                filters = load_tile(weight, tl.where(same, use % TAPS, TAPS), c, TAPS, C, (C, 1))
                total += tl.load(scales + use, same, other=0.0)[:, None] * filters
                first += USES
            tl.store(dtable + word.to(tl.int64) * C + c, tl.sum(total, 0), c < C)


@replayed
def backward(
    grad_out: Tensor,
    tokens: Tensor,
    table: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    argmax: Tensor,
    pad_left: int,
    pad_right: int,
    padding_idx: int | None,
    grad_table: Tensor | None,
    grad_weight: Tensor | None,
    grad_bias: Tensor | None,
) -> None:
    words, (filters, channels, taps) = table.shape[0], weight.shape
    grad_out, table = by_rows(grad_out), by_rows(table)
    tokens, lengths, argmax = tokens.contiguous(), dense(lengths), argmax.contiguous()
    if grad_weight is not None or grad_bias is not None:
        uses, side, warps, stages = WEIGHT
        width = 0 if grad_weight is None else channels
        side = block(width, side)
        launch(
            _backward_weight, filters * taps * max(1, cdiv(width, side)),
            grad_out, tokens, lengths, argmax, *tokens.shape, words, table, grad_weight, grad_bias,
            grad_out.stride(), filters, taps, pad_left, table.stride(), width, uses, side,
            num_warps=warps, num_stages=stages,
        )  # fmt: skip
    if grad_table is not None:
        frozen = -1 if padding_idx is None else padding_idx % words
        by_either_route(
            _backward_table,
            tokens,
            table,
            weight,
            grad_out,
            lengths,
            argmax,
            pad_left,
            frozen,
            grad_table,
        )


def _backward_table(
    projected: bool, tokens: Tensor, table: Tensor, weight: Tensor, *rest: Any
) -> None:
    grad, lengths, where, left, frozen, dtable = rest
    words, (filters, channels, taps) = table.shape[0], weight.shape
    given = grad, tokens, lengths, where, *tokens.shape, words
    sizes = grad.stride(), filters, taps, left
    if projected and words < 2**31:
        uses, warps = SCATTER
        slopes = scratch(grad, (words, taps * filters), torch.float32)
        launch(_clear, cdiv(slopes.numel(), CLEARED), slopes, words, taps * filters, CLEARED)
        launch(_scatter, taps * filters, *given, frozen, slopes, *sizes, uses, num_warps=warps)
        product(slopes, by_taps(weight, torch.float32), dtable)
        return
    launch(_clear, cdiv(words * channels, CLEARED), dtable, words, channels, CLEARED)
    count = tokens.shape[0] * taps * filters
    used = tokens.new_empty(count, dtype=torch.int32 if words < 2**31 else torch.int64)
    scales = grad.new_empty(count, dtype=torch.float32)
    launch(_list_uses, cdiv(count, 256), *given, frozen, used, scales, *sizes, 256)
    uses, side, share = SORTED
    side = block(channels, side)
    launch(
        _sum_sorted, cdiv(count, share) * cdiv(channels, side), *used.sort(stable=True), scales,
        by_taps(weight), dtable, count, channels, taps * filters, uses, side, share,
    )  # fmt: skip

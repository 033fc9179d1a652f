"""`text_cnn` in Triton.

Finding the distinct words would need the host. So where the batch has more tokens than the table
has rows, the whole table is projected once; otherwise each window is multiplied as it is looked up.
Either way a program runs along one text with a running maximum.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops import _triton
from fastrec.ops._triton import block, cdiv, launch, load_tile, multiply_add, span
from fastrec.ops._triton.alarm import range_alarm, sound_alarm
from fastrec.ops._triton.product import product
from fastrec.ops._triton.replay import replayed, scratch
from fastrec.ops.text_cnn.gpu_backward import backward as backward
from fastrec.ops.text_cnn.gpu_words import by_either_route, by_taps, dense, text_length, words_at

# Positions, filters and channels in a tile, warps and stages; for the convolution, by bytes.
PROJECTED = 32, 128, 0, 8, 1
CONVOLVED = {2: (128, 64, 32, 8, 3), 4: (64, 64, 32, 4, 3)}
CHECKED = tl.constexpr(512)  # tokens in one step of the check of their range

_bad_token = range_alarm("text_cnn: table has {limit} rows, got the token {value}")
_bad_length = range_alarm("text_cnn: tokens has {limit} columns, got the length {value}")


@triton.jit
def _maximum(best, winner):
    """The largest value in each column and its first position. NaN beats all."""
    broken = best != best
    top = tl.max(tl.where(broken, float("-inf"), best), 0)[None, :]
    top = tl.where(tl.max(broken.to(tl.int32), 0)[None, :] > 0, float("nan"), top)
    return top, tl.min(tl.where(broken | (best == top), winner, 2**31 - 1), 0)[None, :]


@triton.jit(do_not_specialize=["columns", "V"])
def _forward(
    tokens, lengths, table, weight, bias, out, where, bad_token, bad_length, columns, V,
    TABLE: tl.constexpr, C: tl.constexpr, F: tl.constexpr, T: tl.constexpr,
    LEFT: tl.constexpr, RIGHT: tl.constexpr,
    POSITIONS: tl.constexpr, FILTERS: tl.constexpr, DEPTH: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    # Without a weight, the table holds each word's projections, [V, T * F].
    row = (tl.program_id(0) // triton.cdiv(F, FILTERS)).to(tl.int64)
    f = span(tl.program_id(0) % triton.cdiv(F, FILTERS), FILTERS)
    length = text_length(lengths, row, row >= 0, columns)
    spoilt = sound_alarm(bad_length, length + span(0, 1), columns, columns + 1, True)
    length = tl.minimum(tl.maximum(length, 0), columns).to(tl.int32)
    for step in range(tl.cdiv(length, CHECKED)):
        at = span(step, CHECKED)
        given = tl.load(tokens + row * columns + at, at < length)
        spoilt |= sound_alarm(bad_token, given, V, V, at < length)
    positions = tl.maximum(length + LEFT + RIGHT - T + 1, 1)
    # Threads compare notes once at the end, unless products need the registers.
    KEPT: tl.constexpr = POSITIONS if weight is None else 1
    best = tl.full((KEPT, FILTERS), float("-inf"), tl.float32)
    winner = tl.zeros((KEPT, FILTERS), tl.int32)
    for step in range(tl.cdiv(positions, POSITIONS)):
        p = step * POSITIONS + tl.arange(0, POSITIONS)
        total = tl.zeros((POSITIONS, FILTERS), tl.float32)
        for t in tl.range(T, loop_unroll_factor=min(T, 5) if weight is None else 1):
            words = words_at(tokens, row, p + t - LEFT, length, columns, V)
            vectors = table + words.to(tl.int64)[:, None] * TABLE[0]
            if weight is None:
                inside = (words < V)[:, None] & (f < F)[None, :]
                total += tl.load(vectors + t * F + f[None, :], inside, other=0.0)
            else:
                tap = tl.zeros((POSITIONS, FILTERS), tl.float32)
                for c_block in range(triton.cdiv(C, DEPTH)):
                    c = span(c_block, DEPTH)
                    filters = load_tile(weight + tl.cast(t, tl.int64) * F * C, c, f, C, F, (1, C))
                    inside = (words < V)[:, None] & (c < C)[None, :]
                    values = tl.load(vectors + c[None, :] * TABLE[1], inside, other=0.0)
                    tap = multiply_add(values, filters, tap, weight, PRECISION)
                total += tl.where((words < V)[:, None], tap, 0.0)  # 0 * inf is not 0
        found, place = tl.where((p < positions)[:, None], total, float("-inf")), p[:, None]
        if weight is not None:
            found, place = _maximum(found, place)
        better = ~(found <= best) & (best == best)
        best, winner = tl.where(better, found, best), tl.where(better, place, winner)
    top, first = _maximum(best, winner)
    f = f[None, :]
    if bias is not None:
        top += tl.load(bias + f, f < F, other=0.0).to(tl.float32)
    silent = (top <= 0) | (length == 0)
    tl.store(out + row * F + f, tl.where(spoilt, float("nan"), tl.where(silent, 0.0, top)), f < F)
    tl.store(where + row * F + f, tl.where(silent, -1, first), f < F)


def forward(
    tokens: Tensor,
    table: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    pad_left: int,
    pad_right: int,
    padding_idx: int | None,
    out: Tensor,
    argmax: Tensor,
) -> None:
    args = tokens, table, weight, bias, lengths, pad_left, pad_right, padding_idx, out, argmax
    with _bad_token as bad_token, _bad_length as bad_length:
        _choose(*args, bad_token, bad_length)


@replayed
def _choose(*args: Any) -> None:
    by_either_route(_run, *args)


def _run(projected: bool, tokens: Tensor, table: Tensor, weight: Tensor, *rest: Any) -> None:
    bias, lengths, left, right, _, out, where, *alarms = rest
    (batch, columns), (filters, channels, taps) = tokens.shape, weight.shape
    words, table = table.shape[0], _triton.by_rows(table)
    matrix: Tensor | None = by_taps(weight)
    tile = CONVOLVED[weight.element_size()]
    if projected:
        projections = scratch(weight, (words, taps * filters), torch.float32)
        product(table, matrix, projections, transposed=True)  # type: ignore[arg-type]
        table, matrix, tile = projections, None, PROJECTED
    positions, side, depth, warps, stages = tile
    side = block(filters, side)
    launch(
        _forward, batch * cdiv(filters, side),
        tokens.contiguous(), dense(lengths), table, matrix, dense(bias), out, where, *alarms,
        columns, words, table.stride(), channels, filters, taps, left, right,
        positions, side, block(channels, depth), _triton.precision(),
        num_warps=warps, num_stages=stages,
    )  # fmt: skip

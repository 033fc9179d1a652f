"""`text_cnn` in Triton.

Finding the distinct words would need the host. So where the batch has more tokens than the table
has rows, the whole table is projected once; otherwise each window is multiplied as it is looked up.
Either way a program runs along one text with a running maximum. The gradients visit winning windows
only, and the table's are sorted by word and summed in that order.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops import _triton
from fastrec.ops._triton import block, kernel, launch, load_tile, multiply_add, span, store_tile

POSITIONS, DEPTH = 64, 32  # one tile of the convolution, and one step through its channels
USES = 16  # winning words that one step of a gradient adds up

_bad_token = _triton.Alarm("text_cnn: table has {limit} rows, got the token {value}")
_bad_length = _triton.Alarm("text_cnn: tokens has {limit} columns, got the length {value}")


@triton.jit
def _length(lengths, rows, real, columns):
    if lengths is None:
        length = tl.where(real, columns, 0).to(tl.int64)
    else:
        length = tl.load(lengths + rows, real, other=0).to(tl.int64)
    return length


@triton.jit
def _words(tokens, strides, rows, at, length, columns, V):
    """The words at these places, or -1 outside the text or the table."""
    inside = (at >= 0) & (at < length) & (at < columns)
    word = tl.load(tokens + rows * strides[0] + at * strides[1], inside, other=-1).to(tl.int64)
    return tl.where(word >= 0, tl.where(word < V, word, -1), -1)


@triton.jit
def _convolve(table, strides, words, weight, weight_strides, t, f, V, C, F,
              DEPTH: tl.constexpr, PRECISION: tl.constexpr):  # fmt: skip
    """table[words] @ weight[f, :, t].T, and zeros for the word V."""
    total = tl.zeros((words.shape[0], f.shape[0]), tl.float32)
    for step in range(triton.cdiv(C, DEPTH)):
        c = span(step, DEPTH)
        tap = weight + t * weight_strides[2]
        filters = load_tile(tap, c, f, C, F, (weight_strides[1], weight_strides[0]))
        vectors = load_tile(table, words, c, V, C, strides)
        total = multiply_add(vectors, filters, total, weight, PRECISION)
    return tl.where((words < V)[:, None], total, 0.0)


@triton.jit(do_not_specialize=["V"])
def _project(
    table, strides, weight, weight_strides, projections, V,
    C: tl.constexpr, F: tl.constexpr, T: tl.constexpr,
    WORDS: tl.constexpr, FILTERS: tl.constexpr, DEPTH: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    program = tl.program_id(0).to(tl.int64)
    f = span(program % triton.cdiv(F, FILTERS), FILTERS)
    t = program // triton.cdiv(F, FILTERS) % T
    words = span(program // triton.cdiv(F, FILTERS) // T, WORDS)
    total = _convolve(
        table, strides, words, weight, weight_strides, t, f, V, C, F, DEPTH, PRECISION
    )
    store_tile(projections + t * V * F, words, f, V, F, total)


@triton.jit(do_not_specialize=["columns", "V"])
def _forward(
    tokens, token_strides, lengths, table, strides, weight, weight_strides, bias, projections,
    out, where, bad_token, bad_length, columns, V,
    C: tl.constexpr, F: tl.constexpr, T: tl.constexpr, LEFT: tl.constexpr, RIGHT: tl.constexpr,
    POSITIONS: tl.constexpr, FILTERS: tl.constexpr, DEPTH: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    row = tl.program_id(0).to(tl.int64) // triton.cdiv(F, FILTERS)
    f = span(tl.program_id(0) % triton.cdiv(F, FILTERS), FILTERS)
    length = _length(lengths, row, row >= 0, columns)
    spoilt = _triton.sound_alarm(bad_length, length + span(0, 1), columns, columns + 1, True)
    length = tl.minimum(tl.maximum(length, 0), columns)
    for step in range(tl.cdiv(length, POSITIONS)):
        at = span(step, POSITIONS)
        place = tokens + row * token_strides[0] + at * token_strides[1]
        spoilt |= _triton.sound_alarm(bad_token, tl.load(place, at < length), V, V, at < length)
    positions = tl.maximum(length + LEFT + RIGHT - T + 1, 1)
    best = tl.full((FILTERS,), float("-inf"), tl.float32)
    winner = tl.zeros((FILTERS,), tl.int32)
    for step in range(tl.cdiv(positions, POSITIONS)):
        p = span(step, POSITIONS)
        total = tl.zeros((POSITIONS, FILTERS), tl.float32)
        for t in range(T):
            words = _words(tokens, token_strides, row, p + t - LEFT, length, columns, V)
            words = tl.where(words < 0, V, words)
            if projections is None:
                total += _convolve(
                    table,
                    strides,
                    words,
                    weight,
                    weight_strides,
                    t,
                    f,
                    V,
                    C,
                    F,
                    DEPTH,
                    PRECISION,
                )
            else:
                total += load_tile(
                    projections + tl.cast(t, tl.int64) * V * F, words, f, V, F, (F, 1)
                )
        total = tl.where((p < positions)[:, None], total, float("-inf"))
        broken = total != total
        top = tl.max(tl.where(broken, float("inf"), total), 0)
        top = tl.where(tl.max(broken.to(tl.int32), 0) > 0, float("nan"), top)
        first = tl.min(tl.where(broken | (total == top[None, :]), p[:, None], positions), 0)
        better = ((top > best) | (top != top)) & (best == best)
        best, winner = tl.where(better, top, best), tl.where(better, first.to(tl.int32), winner)
    if bias is not None:
        best += tl.load(bias + f, f < F, other=0.0).to(tl.float32)
    silent = (best <= 0) | (length == 0)
    tl.store(out + row * F + f, tl.where(spoilt, float("nan"), tl.where(silent, 0.0, best)), f < F)
    tl.store(where + row * F + f, tl.where(silent, -1, winner), f < F)


@triton.jit(do_not_specialize=["batch", "columns", "V"])
def _winning_words(
    tokens, token_strides, lengths, where, words, batch, columns, V,
    F: tl.constexpr, T: tl.constexpr, LEFT: tl.constexpr, SIZE: tl.constexpr,
):  # fmt: skip
    use = span(tl.program_id(0), SIZE)  # in [B, F, T]
    rows = use // (F * T)
    place = tl.load(where + use // T, rows < batch, other=-1)
    length = _length(lengths, rows, place >= 0, columns)
    word = _words(tokens, token_strides, rows, place + use % T - LEFT, length, columns, V)
    tl.store(words + use, word, rows < batch)


@kernel
def _backward_weight(
    grad, words, table, strides, dweight, batch,
    C: tl.constexpr, F: tl.constexpr, T: tl.constexpr, USES: tl.constexpr, CHANNELS: tl.constexpr,
):  # fmt: skip
    tap = tl.program_id(0).to(tl.int64) // triton.cdiv(C, CHANNELS)  # in [F, T]
    c = span(tl.program_id(0) % triton.cdiv(C, CHANNELS), CHANNELS)
    total = tl.zeros((USES, CHANNELS), tl.float32)
    for step in range(tl.cdiv(batch, USES)):
        rows = span(step, USES)
        word = tl.load(words + rows * F * T + tap, rows < batch, other=-1)
        scale = tl.load(grad + rows * F + tap // T, word >= 0, other=0.0)
        offsets = word[:, None] * strides[0] + c[None, :] * strides[1]
        total += scale[:, None] * tl.load(
            table + offsets, (word >= 0)[:, None] & (c < C)[None, :], other=0.0
        )
    tl.store(dweight + (tap // T * C + c) * T + tap % T, tl.sum(total, 0), c < C)


@triton.jit(do_not_specialize=["count", "frozen"])
def _backward_table(
    grad, words, order, weight, weight_strides, dtable, count, frozen,
    C: tl.constexpr, F: tl.constexpr, T: tl.constexpr, USES: tl.constexpr, CHANNELS: tl.constexpr,
):  # fmt: skip
    # `words` is sorted. The program at the start of a word's run sums it, and the others leave.
    start = tl.program_id(0).to(tl.int64)
    word = tl.load(words + start)
    if (word >= 0) & (word != frozen) & (word != tl.load(words + start - 1, start > 0, other=-1)):
        for channel_block in range(triton.cdiv(C, CHANNELS)):
            c = span(channel_block, CHANNELS)
            total = tl.zeros((USES, CHANNELS), tl.float32)
            first = start
            while tl.load(words + first, first < count, other=-1) == word:
                at = first + tl.arange(0, USES)
                same = tl.load(words + at, at < count, other=-1) == word
                use = tl.load(order + at, same, other=0)
                tap = weight + use // T % F * weight_strides[0] + use % T * weight_strides[2]
                inside = same[:, None] & (c < C)[None, :]
                filters = tl.load(tap[:, None] + c[None, :] * weight_strides[1], inside, other=0.0)
                total += tl.load(grad + use // T, same, other=0.0)[:, None] * filters
                first += USES
            tl.store(dtable + word * C + c, tl.sum(total, 0), c < C)


def _dense(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.contiguous()


def forward(tokens: Tensor, table: Tensor, weight: Tensor, *rest: Any) -> None:
    bias, lengths, left, right, _, out, where = rest
    (batch, columns), words, (filters, channels, taps) = tokens.shape, len(table), weight.shape
    filter_block = block(filters, 64)
    filter_blocks = triton.cdiv(filters, filter_block)
    weight = weight.mT.contiguous().mT  # channels together, for whole loads
    operands = (table, table.stride(), weight, weight.stride())
    tile = (POSITIONS, filter_block, DEPTH, _triton.precision())
    projections = None
    if 0 < 2 * words <= batch * columns:
        projections = weight.new_empty((taps, words, filters), dtype=torch.float32)
        programs = triton.cdiv(words, POSITIONS) * taps * filter_blocks
        sizes = (words, channels, filters, taps, *tile)
        launch(_project, programs, *operands, projections, *sizes, num_warps=8)
    with _bad_token.armed() as bad_token, _bad_length.armed() as bad_length:
        launch(
            _forward, batch * filter_blocks,
            tokens, tokens.stride(), _dense(lengths), *operands, _dense(bias), projections,
            out, where, bad_token, bad_length, columns, words,
            channels, filters, taps, left, right, *tile, num_warps=8,
        )  # fmt: skip


def backward(grad: Tensor, tokens: Tensor, table: Tensor, weight: Tensor, *rest: Any) -> None:
    _, lengths, where, left, _, padding_idx, _, dtable, dweight, dbias, _ = rest
    (batch, columns), (filters, channels, taps) = tokens.shape, weight.shape
    grad = grad.float().where(where >= 0, 0).contiguous()
    if dbias is not None:
        dbias.copy_(grad.sum(0))
    words = tokens.new_empty(batch * filters * taps, dtype=torch.int64)
    launch(
        _winning_words, triton.cdiv(len(words), 256),
        tokens, tokens.stride(), _dense(lengths), where.contiguous(), words,
        batch, columns, len(table), filters, taps, left, 256,
    )  # fmt: skip
    channel_block = block(channels, 128)
    sizes = (channels, filters, taps, USES, channel_block)
    if dweight is not None:
        programs = filters * taps * triton.cdiv(channels, channel_block)
        launch(
            _backward_weight, programs, grad, words, table, table.stride(), dweight, batch, *sizes
        )
    if dtable is not None:
        frozen = -1 if padding_idx is None else padding_idx % len(table)
        weight = weight.mT.contiguous().mT
        launch(
            _backward_table, len(words),
            grad, *words.sort(stable=True), weight, weight.stride(), dtable.zero_(),
            len(words), frozen, *sizes,
        )  # fmt: skip

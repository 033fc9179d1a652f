"""`text_cnn`'s forward pass in Triton. gpu_routes.py describes its two routes."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops._triton.dot import dot, dot_precision
from fastrec.ops._triton.gemm import gemm
from fastrec.ops._triton.launcher import launch
from fastrec.ops._triton.range_check import check_range, range_error
from fastrec.ops._triton.strides import batch_outermost, contiguous_or_none
from fastrec.ops._triton.tiles import block_range, block_size, cdiv, load_tile
from fastrec.ops.text_cnn import gpu_routes
from fastrec.ops.text_cnn.gpu_backward import backward as backward
from fastrec.ops.text_cnn.gpu_inputs import load_length, load_words, pack_filters
from fastrec.ops.text_cnn.gpu_routes import MAX_SPLITS, Route, launch_on_route


class Config(NamedTuple):
    block_l: int  # positions
    block_f: int  # filters
    block_c: int  # channels
    num_warps: int
    num_stages: int


# This route has no products, so it needs neither channels nor a pipeline.
PROJECTED_CONFIG = Config(block_l=32, block_f=128, block_c=0, num_warps=8, num_stages=1)
# The keys are the bytes of a value. float32 has smaller tiles, as bf16x6 holds each three times.
DIRECT_CONFIGS = {
    2: Config(block_l=128, block_f=64, block_c=32, num_warps=8, num_stages=3),
    4: Config(block_l=64, block_f=64, block_c=32, num_warps=4, num_stages=3),
}
REDUCE_BLOCK_F = 128
BLOCK_CHECK = tl.constexpr(512)  # tokens in one step of the check of their range

_token_error = range_error("text_cnn: table has {limit} rows, got the token {value}")
_length_error = range_error("text_cnn: tokens has {limit} columns, got the length {value}")


@triton.jit
def _max_and_argmax(values, positions):
    """Returns each column's largest value and its first position. NaN counts as the largest."""
    is_nan = values != values
    maximum = tl.max(tl.where(is_nan, float("-inf"), values), 0)[None, :]
    maximum = tl.where(tl.max(is_nan.to(tl.int32), 0)[None, :] > 0, float("nan"), maximum)
    return maximum, tl.min(tl.where(is_nan | (values == maximum), positions, 2**31 - 1), 0)[None, :]


@triton.jit
def _store_result(out, argmax, bias, b, f, maximum, position, F: tl.constexpr):
    """Applies the bias and ReLU to a text's maxima [1, filters]. The position -1 gives 0."""
    if bias is not None:
        maximum += tl.load(bias + f, f < F, other=0.0).to(tl.float32)
    is_zero = (maximum <= 0) | (position < 0)
    tl.store(out + b * F + f, tl.where(is_zero, 0.0, maximum), f < F)
    tl.store(argmax + b * F + f, tl.where(is_zero, -1, position), f < F)


@triton.jit(do_not_specialize=["max_length", "vocab", "splits"])
def text_cnn_forward_kernel(
    tokens, lengths, table, weight, bias, out, argmax, partials, token_errors, length_errors,
    bad_result, max_length, vocab, splits, TABLE_STRIDES: tl.constexpr,
    C: tl.constexpr, F: tl.constexpr, T: tl.constexpr,
    PAD_LEFT: tl.constexpr, PAD_RIGHT: tl.constexpr, GATHERED: tl.constexpr,
    BLOCK_L: tl.constexpr, BLOCK_F: tl.constexpr, BLOCK_C: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    """out[b, f] = max over p of relu(bias[f] + Σₜ ⟨weight[(t, f)], table[tokens[b, p + t]]⟩).

    p counts from the start of the padding. `weight` is [T F, C], and if it is None, `table` holds
    each word's projections, [V, T F], or each token's if GATHERED. `argmax` [B, F] gets p, or -1
    where the result is zero.

    A program runs along one text for a block of filters with a running maximum, so the result of
    the convolution is never stored. Few texts would leave the GPU idle, so their positions are
    split, and each split's maxima and positions go to `partials` [B, splits, 2, F].
    """
    b_split = (tl.program_id(0) // triton.cdiv(F, BLOCK_F)).to(tl.int64)
    b, split = b_split // splits, (b_split % splits).to(tl.int32)
    f = block_range(tl.program_id(0) % triton.cdiv(F, BLOCK_F), BLOCK_F)
    length = load_length(lengths, b, b >= 0, max_length)
    as_vector = length + block_range(0, 1)
    invalid = check_range(length_errors, as_vector, max_length, max_length + 1, True)
    length = tl.minimum(tl.maximum(length, 0), max_length).to(tl.int32)
    for check_block in range(tl.cdiv(length, BLOCK_CHECK)):
        column = block_range(check_block, BLOCK_CHECK)
        token = tl.load(tokens + b * max_length + column, column < length)
        invalid |= check_range(token_errors, token, vocab, vocab, column < length)

    windows = tl.maximum(length + PAD_LEFT + PAD_RIGHT - T + 1, 1)
    # The max across threads is reduced once, after the loop, unless products need the registers.
    MAX_ROWS: tl.constexpr = BLOCK_L if weight is None else 1
    running_max = tl.full((MAX_ROWS, BLOCK_F), float("-inf"), tl.float32)
    running_argmax = tl.zeros((MAX_ROWS, BLOCK_F), tl.int32)
    for p_block in range(split, tl.cdiv(windows, BLOCK_L), splits):
        p = p_block * BLOCK_L + tl.arange(0, BLOCK_L)
        acc = tl.zeros((BLOCK_L, BLOCK_F), tl.float32)
        for t in tl.range(T, loop_unroll_factor=min(T, 5) if weight is None else 1):
            words = load_words(tokens, b, p + t - PAD_LEFT, length, max_length, vocab)
            table_rows = b * max_length + p + t - PAD_LEFT if GATHERED else words.to(tl.int64)
            word_ptrs = table + table_rows[:, None] * TABLE_STRIDES[0]
            if weight is None:
                mask = (words < vocab)[:, None] & (f < F)[None, :]
                acc += tl.load(word_ptrs + t * F + f[None, :], mask, other=0.0)
            else:
                acc_tap = tl.zeros((BLOCK_L, BLOCK_F), tl.float32)
                for c_block in range(triton.cdiv(C, BLOCK_C)):
                    c = block_range(c_block, BLOCK_C)
                    filters = load_tile(weight + tl.cast(t, tl.int64) * F * C, c, f, C, F, (1, C))
                    mask = (words < vocab)[:, None] & (c < C)[None, :]
                    vectors = tl.load(word_ptrs + c[None, :] * TABLE_STRIDES[1], mask, other=0.0)
                    acc_tap = dot(vectors, filters, acc_tap, weight, PRECISION)
                # Padding times an infinite weight is NaN, so it is masked.
                acc += tl.where((words < vocab)[:, None], acc_tap, 0.0)
        values, positions = tl.where((p < windows)[:, None], acc, float("-inf")), p[:, None]
        if weight is not None:
            values, positions = _max_and_argmax(values, positions)
        is_larger = ~(values <= running_max) & (running_max == running_max)  # The first NaN stays.
        running_max = tl.where(is_larger, values, running_max)
        running_argmax = tl.where(is_larger, positions, running_argmax)

    maximum, position = _max_and_argmax(running_max, running_argmax)
    # A bad token has counted as a zero vector, and may now make the result NaN.
    is_nan = invalid & (bad_result != bad_result)
    maximum = tl.where(is_nan, bad_result, maximum)
    position = tl.where((length == 0) & ~is_nan, -1, position)
    f = f[None, :]
    if splits == 1:
        _store_result(out, argmax, bias, b, f, maximum, position, F)
    else:
        partial_ptrs = partials + b_split * 2 * F + f
        tl.store(partial_ptrs, maximum.to(tl.int32, bitcast=True), f < F)
        tl.store(partial_ptrs + F, position, f < F)


@triton.jit(do_not_specialize=["splits"])
def text_cnn_reduce_kernel(
    partials,
    bias,
    out,
    argmax,
    splits,
    F: tl.constexpr,
    BLOCK_S: tl.constexpr,
    BLOCK_F: tl.constexpr,
):
    """Reduces the splits of one text's maxima, for a block of filters."""
    b = (tl.program_id(0) // triton.cdiv(F, BLOCK_F)).to(tl.int64)
    f = block_range(tl.program_id(0) % triton.cdiv(F, BLOCK_F), BLOCK_F)[None, :]
    split = tl.arange(0, BLOCK_S)[:, None]
    ptrs, mask = partials + (b * splits + split) * 2 * F + f, (split < splits) & (f < F)
    maxima = tl.where(mask, tl.load(ptrs, mask).to(tl.float32, bitcast=True), float("-inf"))
    maximum, position = _max_and_argmax(maxima, tl.load(ptrs + F, mask, other=2**31 - 1))
    _store_result(out, argmax, bias, b, f, maximum, position, F)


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
    bad_result: float,
    route: Route | None = None,
) -> Route:
    route, device = route or gpu_routes.choose_route(tokens, table, weight), tokens.device
    with _token_error.watch(device) as token_errors, _length_error.watch(device) as length_errors:
        launch_on_route(
            _forward, route, tokens, table, weight, bias=bias, lengths=lengths,
            pad_left=pad_left, pad_right=pad_right, out=out, argmax=argmax, bad_result=bad_result,
            token_errors=token_errors, length_errors=length_errors,
        )  # fmt: skip
    return route


def _forward(
    route: Route,
    tokens: Tensor,
    table: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    pad_left: int,
    pad_right: int,
    out: Tensor,
    argmax: Tensor,
    bad_result: float,
    token_errors: Tensor,
    length_errors: Tensor,
) -> None:
    (batch, max_length), (filters, channels, taps) = tokens.shape, weight.shape
    vocab, table = table.shape[0], batch_outermost(table)
    packed_filters = pack_filters(weight)
    if route.method == "gathered" and vocab:
        table = table.index_select(0, tokens.flatten().clamp(0, vocab - 1))
    if route.method != "direct":
        projections = weight.new_empty(len(table), taps * filters, dtype=torch.float32)
        gemm(table, packed_filters, projections, transpose_b=True)
        table, kernel_weight, config = projections, None, PROJECTED_CONFIG
    else:
        kernel_weight, config = packed_filters, DIRECT_CONFIGS[weight.element_size()]
    block_f, splits, bias = (
        block_size(filters, config.block_f),
        route.splits,
        contiguous_or_none(bias),
    )
    partials = argmax if splits == 1 else argmax.new_empty(batch, splits, 2, filters)
    launch(
        text_cnn_forward_kernel, batch * splits * cdiv(filters, block_f),
        tokens.contiguous(), contiguous_or_none(lengths), table, kernel_weight, bias,
        out, argmax, partials, token_errors, length_errors, bad_result, max_length, vocab, splits,
        TABLE_STRIDES=table.stride(), C=channels, F=filters, T=taps,
        PAD_LEFT=pad_left, PAD_RIGHT=pad_right, GATHERED=route.method == "gathered",
        BLOCK_L=config.block_l, BLOCK_F=block_f, BLOCK_C=block_size(channels, config.block_c),
        PRECISION=dot_precision(), num_warps=config.num_warps, num_stages=config.num_stages,
    )  # fmt: skip
    if splits > 1:
        launch(
            text_cnn_reduce_kernel, batch * cdiv(filters, REDUCE_BLOCK_F),
            partials, bias, out, argmax, splits,
            F=filters, BLOCK_S=MAX_SPLITS, BLOCK_F=REDUCE_BLOCK_F,
        )  # fmt: skip

"""`text_cnn`'s gradients in Triton, which visit only the window at each argmax.

A use (b, f, t) is the word under tap t of filter f's window in text b. On the route "projected",
the uses are scattered into the gradient of the table's projections, and one GEMM gives the table's.
On the route "direct" they are sorted by word and summed by segments. Neither needs atomics.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops._triton.gemm import gemm
from fastrec.ops._triton.launcher import launch
from fastrec.ops._triton.strides import batch_outermost, contiguous_or_none
from fastrec.ops._triton.tiles import block_range, block_size, cdiv, load_tile
from fastrec.ops.text_cnn import gpu_routes
from fastrec.ops.text_cnn.gpu_inputs import load_length, load_words, pack_filters
from fastrec.ops.text_cnn.gpu_routes import Route, launch_on_route

WEIGHT_BLOCK_B = 64
WEIGHT_BLOCK_C = 64
SCATTER_BLOCK_B = 128  # uses that are compared with each other in one step
LIST_BLOCK = 256
SEGMENT_BLOCK_USES = 32
SEGMENT_BLOCK_C = 128
SEGMENT_CHUNK = 16  # sorted uses in which one program looks for the starts of segments


@triton.jit
def _load_uses(
    grad_out, tokens, lengths, argmax, b, f, t, batch, max_length, vocab,
    GRAD_STRIDES: tl.constexpr, F: tl.constexpr, PAD_LEFT: tl.constexpr,
):  # fmt: skip
    """Returns each use's word, or `vocab` if it has none, and the gradient of its window."""
    window = tl.load(argmax + b * F + f, b < batch, other=-1)
    length = load_length(lengths, b, b < batch, max_length)
    position = window + t - PAD_LEFT
    word = load_words(tokens, b, position, tl.where(window >= 0, length, 0), max_length, vocab)
    grad = tl.load(grad_out + b * GRAD_STRIDES[0] + f * GRAD_STRIDES[1], b < batch, other=0.0)
    grad = grad.to(tl.float32)
    return word, tl.where(window >= 0, grad, 0.0)


@triton.jit(do_not_specialize=["batch", "max_length", "vocab"])
def text_cnn_grad_weight_kernel(
    grad_out, tokens, lengths, argmax, batch, max_length, vocab, table, grad_weight, grad_bias,
    GRAD_STRIDES: tl.constexpr, F: tl.constexpr, T: tl.constexpr, PAD_LEFT: tl.constexpr,
    TABLE_STRIDES: tl.constexpr, C: tl.constexpr, BLOCK_B: tl.constexpr, BLOCK_C: tl.constexpr,
):  # fmt: skip
    """grad_weight[f, c, t] = Σ_b grad[b, f] table[word(b, f, t), c]; grad_bias[f] = Σ_b grad[b, f].

    A program sums one block of channels of one (f, t) over the whole batch, so it needs no
    partials. A filter's first program also stores the bias's gradient.
    """
    C_BLOCKS: tl.constexpr = max(1, triton.cdiv(C, BLOCK_C))
    filter_tap = (tl.program_id(0) // C_BLOCKS).to(tl.int64)
    c = block_range(tl.program_id(0) % C_BLOCKS, BLOCK_C)
    f, t = filter_tap // T, filter_tap % T
    acc = tl.zeros((BLOCK_B, BLOCK_C), tl.float32)
    acc_bias = tl.zeros((BLOCK_B,), tl.float32)
    for b_block in range(tl.cdiv(batch, BLOCK_B)):
        word, grad = _load_uses(
            grad_out, tokens, lengths, argmax, block_range(b_block, BLOCK_B), f, t,
            batch, max_length, vocab, GRAD_STRIDES, F, PAD_LEFT,
        )  # fmt: skip
        vectors = load_tile(table, word.to(tl.int64), c, vocab, C, TABLE_STRIDES)
        acc += tl.where(word < vocab, grad, 0.0)[:, None] * vectors
        acc_bias += grad
    if grad_weight is not None:
        tl.store(grad_weight + (f * C + c) * T + t, tl.sum(acc, 0), c < C)
    if grad_bias is not None:
        tl.store(grad_bias + f, tl.sum(acc_bias), tl.program_id(0) % (C_BLOCKS * T) == 0)


@triton.jit(do_not_specialize=["batch", "max_length", "vocab", "padding_idx"])
def text_cnn_scatter_kernel(
    grad_out, tokens, lengths, argmax, batch, max_length, vocab, padding_idx, grad_projections,
    GRAD_STRIDES: tl.constexpr, F: tl.constexpr, T: tl.constexpr, PAD_LEFT: tl.constexpr,
    BLOCK_B: tl.constexpr,
):  # fmt: skip
    """grad_projections[word(b, f, t), (t, f)] += grad[b, f], with grad_projections [V, T F].

    A program owns one column, so no other writes to it. Within a block of texts, a word's first use
    adds the gradients of all its uses.
    """
    column, lane = tl.program_id(0), tl.arange(0, BLOCK_B)
    for b_block in tl.range(tl.cdiv(batch, BLOCK_B), num_stages=1):
        b = block_range(b_block, BLOCK_B)
        word, grad = _load_uses(
            grad_out, tokens, lengths, argmax, b, column % F, column // F,
            batch, max_length, vocab, GRAD_STRIDES, F, PAD_LEFT,
        )  # fmt: skip
        same_word = word.to(tl.int32)[:, None] == word.to(tl.int32)[None, :]
        is_first_use = tl.min(tl.where(same_word, lane[:, None], BLOCK_B), 0) == lane
        mask = is_first_use & (word < vocab) & (word != padding_idx)
        ptrs = grad_projections + word.to(tl.int64) * (T * F) + column
        total = tl.load(ptrs, mask) + tl.sum(tl.where(same_word, grad[:, None], 0.0), 0)
        tl.debug_barrier()  # Several threads may hold one value, and all read before one writes.
        tl.store(ptrs, total, mask)
        tl.debug_barrier()


@triton.jit(do_not_specialize=["batch", "max_length", "vocab", "padding_idx"])
def text_cnn_list_uses_kernel(
    grad_out, tokens, lengths, argmax, batch, max_length, vocab, padding_idx, words, grads,
    GRAD_STRIDES: tl.constexpr, F: tl.constexpr, T: tl.constexpr, PAD_LEFT: tl.constexpr,
    BLOCK: tl.constexpr,
):  # fmt: skip
    """Lists each use's word, or -1, and its gradient, for one block of [B, T, F].

    In this order, a use's index modulo T F is its row of the packed filters.
    """
    use = block_range(tl.program_id(0), BLOCK)
    b, f, t = use // (T * F), use % F, use // F % T
    word, grad = _load_uses(
        grad_out, tokens, lengths, argmax, b, f, t,
        batch, max_length, vocab, GRAD_STRIDES, F, PAD_LEFT,
    )  # fmt: skip
    tl.store(words + use, tl.where((word == padding_idx) | (word == vocab), -1, word), b < batch)
    tl.store(grads + use, grad, b < batch)


@triton.jit(do_not_specialize=["count"])
def text_cnn_segment_sum_kernel(
    words, order, grads, weight, grad_table, count, C: tl.constexpr, WEIGHT_ROWS: tl.constexpr,
    BLOCK_USES: tl.constexpr, BLOCK_C: tl.constexpr, CHUNK: tl.constexpr,
):  # fmt: skip
    """grad_table[w] = Σ over the uses of w of grad[b, f] weight[(t, f)], with weight [T F, C].

    `words` is sorted, and `order` gives each one's use. A program sums one block of channels of the
    segments that start within its chunk, so each row of `grad_table` [V, C] has one writer.
    """
    c = block_range(tl.program_id(0) % triton.cdiv(C, BLOCK_C), BLOCK_C)
    chunk_start = (tl.program_id(0) // triton.cdiv(C, BLOCK_C)).to(tl.int64) * CHUNK
    for start in range(chunk_start, tl.minimum(chunk_start + CHUNK, count)):
        word = tl.load(words + start)
        if (word >= 0) & (word != tl.load(words + start - 1, start > 0, other=-1)):
            acc = tl.zeros((BLOCK_USES, BLOCK_C), tl.float32)
            cursor = start
            while tl.load(words + cursor, cursor < count, other=-1) == word:
                index = cursor + tl.arange(0, BLOCK_USES)
                mask = tl.load(words + index, index < count, other=-1) == word
                use = tl.load(order + index, index < count, other=0)
                weight_row = tl.where(mask, use % WEIGHT_ROWS, WEIGHT_ROWS)
                filters = load_tile(weight, weight_row, c, WEIGHT_ROWS, C, (C, 1))
                acc += tl.load(grads + use, mask, other=0.0)[:, None] * filters
                cursor += BLOCK_USES
            tl.store(grad_table + word.to(tl.int64) * C + c, tl.sum(acc, 0), c < C)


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
    route: Route | None = None,
) -> Route:
    (batch, max_length), (filters, channels, taps) = tokens.shape, weight.shape
    vocab, route = table.shape[0], route or gpu_routes.choose_route(tokens, table, weight)
    grad_out, table = batch_outermost(grad_out), batch_outermost(table)
    tokens, lengths, argmax = tokens.contiguous(), contiguous_or_none(lengths), argmax.contiguous()
    if grad_weight is not None or grad_bias is not None:
        summed_channels = 0 if grad_weight is None else channels
        block_c = block_size(summed_channels, WEIGHT_BLOCK_C)
        launch(
            text_cnn_grad_weight_kernel, filters * taps * max(1, cdiv(summed_channels, block_c)),
            grad_out, tokens, lengths, argmax, batch, max_length, vocab,
            table, grad_weight, grad_bias,
            GRAD_STRIDES=grad_out.stride(), F=filters, T=taps, PAD_LEFT=pad_left,
            TABLE_STRIDES=table.stride(), C=summed_channels,
            BLOCK_B=WEIGHT_BLOCK_B, BLOCK_C=block_c, num_warps=4, num_stages=1,
        )  # fmt: skip
    if grad_table is not None:
        launch_on_route(
            _grad_table, route, tokens, table, weight,
            grad_out=grad_out, lengths=lengths, argmax=argmax, pad_left=pad_left,
            padding_idx=-1 if padding_idx is None else padding_idx % vocab, grad_table=grad_table,
        )  # fmt: skip
    return route


def _grad_table(
    route: Route,
    tokens: Tensor,
    table: Tensor,
    weight: Tensor,
    grad_out: Tensor,
    lengths: Tensor | None,
    argmax: Tensor,
    pad_left: int,
    padding_idx: int,
    grad_table: Tensor,
) -> None:
    (batch, max_length), (filters, channels, taps) = tokens.shape, weight.shape
    vocab = table.shape[0]
    words_fit_int32 = vocab < 2**31  # The scatter compares words as int32.
    uses = (grad_out, tokens, lengths, argmax, batch, max_length, vocab, padding_idx)
    constants = dict(GRAD_STRIDES=grad_out.stride(), F=filters, T=taps, PAD_LEFT=pad_left)
    if route.method == "projected" and words_fit_int32:
        grad_projections = grad_out.new_zeros(vocab, taps * filters, dtype=torch.float32)
        launch(
            text_cnn_scatter_kernel, taps * filters, *uses, grad_projections,
            **constants, BLOCK_B=SCATTER_BLOCK_B, num_warps=4,
        )  # fmt: skip
        gemm(grad_projections, pack_filters(weight, torch.float32), grad_table[:vocab])
        return

    grad_table.zero_()
    count = batch * taps * filters
    words = tokens.new_empty(count, dtype=torch.int32 if words_fit_int32 else torch.int64)
    grads = grad_out.new_empty(count, dtype=torch.float32)
    launch(
        text_cnn_list_uses_kernel, cdiv(count, LIST_BLOCK), *uses, words, grads,
        **constants, BLOCK=LIST_BLOCK,
    )  # fmt: skip
    sorted_words, order = words.sort(stable=True)
    block_c = block_size(channels, SEGMENT_BLOCK_C)
    launch(
        text_cnn_segment_sum_kernel, cdiv(count, SEGMENT_CHUNK) * cdiv(channels, block_c),
        sorted_words, order, grads, pack_filters(weight), grad_table, count,
        C=channels, WEIGHT_ROWS=taps * filters,
        BLOCK_USES=SEGMENT_BLOCK_USES, BLOCK_C=block_c, CHUNK=SEGMENT_CHUNK,
    )  # fmt: skip

"""How `text_cnn`'s kernels read the texts and the filters.

The shapes are tokens [B, L], table [V, C] and weight [F, C, T], for F filters of T taps each.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops._triton.launcher import launch
from fastrec.ops._triton.tiles import block_range, cdiv

BLOCK_C = 256


@triton.jit
def load_length(lengths, b, mask, max_length):
    """Returns the length of text b, or 0 where it is masked."""
    if lengths is None:
        length = tl.where(mask, max_length, 0).to(tl.int64)
    else:
        length = tl.load(lengths + b, mask, other=0).to(tl.int64)
    return length


@triton.jit
def load_words(tokens, b, position, length, max_length, vocab):
    """Returns the words at these positions, or `vocab` outside of the text or of the table."""
    # As an unsigned number, a negative one is too large, so one comparison checks both bounds.
    end = tl.maximum(tl.minimum(length, max_length), 0).to(tl.uint32)
    word = tl.load(tokens + b * max_length + position, position.to(tl.uint32) < end, other=-1)
    return tl.minimum(word.to(tl.int64).to(tl.uint64), tl.cast(vocab, tl.uint64)).to(vocab.dtype)


@triton.jit
def text_cnn_pack_filters_kernel(
    weight, matrix, W_STRIDES: tl.constexpr, F: tl.constexpr, C: tl.constexpr, BLOCK_C: tl.constexpr
):
    """matrix[(t, f), c] = weight[f, c, t]. A program copies one block of one row."""
    row = (tl.program_id(0) // triton.cdiv(C, BLOCK_C)).to(tl.int64)
    c = block_range(tl.program_id(0) % triton.cdiv(C, BLOCK_C), BLOCK_C)
    ptrs = weight + row % F * W_STRIDES[0] + c * W_STRIDES[1] + row // F * W_STRIDES[2]
    values = tl.load(ptrs, c < C)
    tl.store(matrix + row * C + c, values, c < C)


def pack_filters(weight: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """Returns the filters as `[T * F, C]`, whose contiguous channels allow coalesced loads."""
    filters, channels, taps = weight.shape
    matrix = weight.new_empty(taps * filters, channels, dtype=dtype)
    launch(
        text_cnn_pack_filters_kernel, taps * filters * cdiv(channels, BLOCK_C), weight, matrix,
        W_STRIDES=weight.stride(), F=filters, C=channels, BLOCK_C=BLOCK_C,
    )  # fmt: skip
    return matrix

"""How `text_cnn`'s kernels find the words of a text."""

import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def text_length(lengths, rows, real, columns):
    if lengths is None:
        length = tl.where(real, columns, 0).to(tl.int64)
    else:
        length = tl.load(lengths + rows, real, other=0).to(tl.int64)
    return length


@triton.jit
def words_at(tokens, rows, at, length, columns, V):
    """The words at these places, or -1 outside the text or the table."""
    inside = (at >= 0) & (at < length) & (at < columns)
    word = tl.load(tokens + rows * columns + at, inside, other=-1).to(tl.int64)
    return tl.where((word >= 0) & (word < V), word, -1)


def dense(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.contiguous()


def by_taps(weight: Tensor) -> Tensor:
    """The filters as `[T * F, C]`, with the channels together for whole loads."""
    filters, channels, taps = weight.shape
    return weight.permute(2, 0, 1).contiguous().view(taps * filters, channels)


def projects_table(tokens: Tensor, table: Tensor, weight: Tensor) -> bool:
    """Whether multiplying the whole table once is less work than multiplying each token."""
    filters, channels, taps = weight.shape
    growth = max(1, taps * filters // max(channels, 1))  # from the table to its projections
    return 0 < table.shape[0] * growth * 3 // 2 <= tokens.numel()

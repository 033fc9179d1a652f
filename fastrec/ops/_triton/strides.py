"""The copies that give a kernel the strides it expects."""

from torch import Tensor


def batch_outermost(tensor: Tensor) -> Tensor:
    """Returns the tensor, or a contiguous copy if another axis has a larger stride than the batch.

    Strides are compile-time constants, so they must not depend on the batch size.
    """
    if tensor.is_contiguous():
        return tensor
    batch_stride, *inner_strides = tensor.stride()
    if max(inner_strides, default=0) <= max(batch_stride, 1) and batch_stride != 1:
        return tensor
    return tensor.contiguous()


def contiguous_or_none(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.contiguous()

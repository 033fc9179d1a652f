"""What the forward passes that replace other libraries' share.

A forward takes the layer and the original's arguments. It returns None for inputs that the
operations do not take, and the original then runs, so no call that worked before can fail.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fastrec import ops
from fastrec.ops import _pairs
from fastrec.ops._core.autocast import no_autocast
from fastrec.ops._core.checks import FLOATS
from fastrec.ops._core.torch_compat import any_autocast_enabled

Forward = Callable[..., Tensor | None]


class Replacement(NamedTuple):
    operation: str  # The report names this.
    forward: Forward


def is_supported(x: Any, axes: int = 3, fields: int | None = None) -> bool:
    """Whether `x` is a float tensor of this shape. A proxy of `torch.fx` is not."""
    is_float_tensor = isinstance(x, Tensor) and x.dtype in FLOATS
    return is_float_tensor and x.dim() == axes and (fields is None or x.shape[1] == fields)


def without_autocast(operation: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """Keeps the inputs' dtype, as autocast does where the original multiplies element-wise."""
    if not any_autocast_enabled():
        return operation(*tensors)
    with no_autocast(tensors[0].device.type):
        return operation(*tensors)


def fm(x: Any, reduce: bool) -> Tensor | None:
    """Returns the FM's pairwise term as the libraries shape it: `[B, 1]`, or `[B, M]` unreduced."""
    if not is_supported(x):
        return None
    return ops.fm(x).unsqueeze(1) if reduce else ops.fm(x, reduce=False)


def fm_with_reduce_sum(layer: Any, x: Any) -> Tensor | None:
    return fm(x, layer.reduce_sum)


def pair_inner(x: Any, fields: int | None = None) -> Tensor | None:
    return without_autocast(ops.pair_inner, x) if is_supported(x, fields=fields) else None


def pair_kernel(layer: Any, x: Any) -> Tensor | None:
    kernel = layer.kernel
    if not is_supported(x) or _pairs.count(x.shape[1]) != kernel.shape[-2]:
        return None
    if x.dtype != kernel.dtype:
        dtype = torch.promote_types(x.dtype, kernel.dtype)
        x, kernel = x.to(dtype), kernel.to(dtype)
    return without_autocast(ops.pair_kernel, x, kernel)

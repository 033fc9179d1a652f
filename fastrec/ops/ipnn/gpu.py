"""`ipnn` in Triton, which chooses one of two routes by the model's sizes.

The route "direct" computes the projections theta @ f, at N M multiply-adds for each unit. The route
"packed" starts from the fields' inner products, at N (N + 1) / 2.
"""

from typing import Literal

import torch
from torch import Tensor

from fastrec.ops._triton.strides import batch_outermost, contiguous_or_none
from fastrec.ops.ipnn import gpu_direct_backward, gpu_direct_forward, gpu_packed

Route = Literal["direct", "packed"]

_FORWARD = {"direct": gpu_direct_forward.forward, "packed": gpu_packed.forward}
_BACKWARD = {"direct": gpu_direct_backward.backward, "packed": gpu_packed.backward}


def choose_route(f: Tensor, squared: bool, *, backward: bool) -> Route:
    """Returns the route with less work, of those that are as accurate as PyTorch.

    In half types, the packed route is that accurate only for the gradients of the squared norm.
    """
    _, fields, dim = f.shape
    is_float32 = f.dtype == torch.float32
    if backward:  # Here the direct route has four GEMMs, and the packed one two.
        packed = (is_float32 or squared) and fields <= 6 * dim
    else:
        packed = is_float32 and dim >= max(32, 2 * fields)
    return "packed" if packed else "direct"


def forward(f: Tensor, theta: Tensor, squared: bool, out: Tensor) -> None:
    route = choose_route(f, squared, backward=False)
    _FORWARD[route](batch_outermost(f), theta, squared, out)


def backward(
    grad_out: Tensor,
    f: Tensor,
    theta: Tensor,
    norm: Tensor | None,
    squared: bool,
    grad_f: Tensor | None,
    grad_theta: Tensor | None,
) -> None:
    route = choose_route(f, squared, backward=True)
    grad_out, f, norm = batch_outermost(grad_out), batch_outermost(f), contiguous_or_none(norm)
    _BACKWARD[route](grad_out, f, theta, norm, grad_f, grad_theta)

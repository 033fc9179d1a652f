"""`ipnn` in Triton, which chooses one of two routes by the model's sizes.

The route "direct" computes the projections theta @ f, at N M multiply-adds for each unit. The route
"packed" starts from the fields' inner products, at N (N + 1) / 2.
"""

from typing import Literal

import torch
from torch import Tensor

from fastrec.backend import gpu
from fastrec.ops._triton.launcher import compiling_only, is_first_call
from fastrec.ops._triton.strides import batch_outermost, contiguous_or_none
from fastrec.ops.ipnn import gpu_direct_backward, gpu_direct_forward, gpu_packed

Route = Literal["direct", "packed"]

MIN_PACKED_WORK = {2: 2**31, 4: 2**29}  # B N M D, by the bytes of a value
SLOW_PRODUCT_COST = 8  # the time of bf16x6 on a consumer card, against that on an H100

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
    route: Route | None = None,
) -> Route:
    grad_out, f, norm = batch_outermost(grad_out), batch_outermost(f), contiguous_or_none(norm)
    arguments = (grad_out, f, theta, norm, grad_f, grad_theta)
    for_large_batch = choose_route(f, squared, backward=True)
    if for_large_batch == "packed" and is_first_call(backward, theta.shape, f.shape[2], *arguments):
        with compiling_only():
            for launcher in _BACKWARD.values():
                launcher(*arguments)
    # The packed route has about a dozen launches, and the direct one three.
    work = f.numel() * len(theta) * (SLOW_PRODUCT_COST if gpu.has_slow_float32_products(f) else 1)
    is_small = gpu.host_sets_the_pace(f, work, MIN_PACKED_WORK[f.element_size()])
    route = route or ("direct" if is_small else for_large_batch)
    _BACKWARD[route](*arguments)
    return route

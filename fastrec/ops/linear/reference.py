"""`fused_linear` in plain PyTorch."""

from torch import Tensor

from fastrec.ops.relu_dropout.reference import relu_dropout


def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    other: Tensor | None,
    seed: Tensor | None,
    p: float,
    relu: bool,
) -> Tensor:
    total = x @ weight.T
    for term in (bias, other):
        if term is not None:
            total = total + term
    return relu_dropout(total, None, None, seed, p) if relu else total

"""A hidden layer's GEMM: out = x weightᵀ + bias. The sweep times it inside `nn.MLP`.

tests/ops/test_linear.py has the rest of its epilogue, since rounding moves ReLU's kink.
"""

import torch
from torch import Tensor

from fastrec.bench.workload import BATCH, UNITS, Axis, Contract, Workload, random_inputs
from fastrec.ops.linear import fused_linear

INPUTS = {"x": "BK", "weight": "DK", "bias": "D"}


def oracle(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return (x[:, None, :] * weight).sum(2) + bias


def contract_inputs(**sizes: int) -> list[Tensor]:
    """Makes most of `x` zero, as after ReLU and dropout, so that the zeros are skipped."""
    x, *parameters = random_inputs(INPUTS, **sizes)
    return [x * (torch.rand(x.shape) < 0.3), *parameters]


WORKLOAD = Workload(
    name="linear",
    function=fused_linear,  # `linear` would leave small products to torch
    axes={"B": BATCH, "K": Axis("input features", (2, 4096)), "D": UNITS},
    inputs=INPUTS,
    contract=Contract(
        oracle=oracle,
        eager=torch.nn.functional.linear,
        small=(5, 7, 3),
        awkward=((67, 13, 17), (99, 77, 83), (64, 131, 1)),
        large=((1100, 403, 129), (70, 1025, 64)),
        bfloat16_products=((99, 77, 83),),
        make_inputs=contract_inputs,
        operator_arguments=lambda *inputs: (*inputs, None, None, 0.0, False),
    ),
    benchmark=None,
)

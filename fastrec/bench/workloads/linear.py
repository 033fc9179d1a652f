"""The MLP's GEMM, which skips zeros: out = x weightᵀ. The sweep times it inside `nn.MLP`."""

import torch
from torch import Tensor

from fastrec.bench.workload import BATCH, UNITS, Axis, Contract, Workload, random_inputs
from fastrec.ops.linear import zero_skipping_linear

INPUTS = {"x": "BK", "weight": "DK"}


def oracle(x: Tensor, weight: Tensor) -> Tensor:
    return (x[:, None, :] * weight).sum(2)


def contract_inputs(**sizes: int) -> list[Tensor]:
    """Makes most of `x` zero, as after ReLU and dropout. The kernel takes nothing denser."""
    x, weight = random_inputs(INPUTS, **sizes)
    return [x * (torch.rand(x.shape) < 0.4), weight]


WORKLOAD = Workload(
    name="linear",
    function=zero_skipping_linear,  # `linear` would leave small products to torch
    axes={"B": BATCH, "K": Axis("input features", (2, 4096)), "D": UNITS},
    inputs=INPUTS,
    contract=Contract(
        oracle=oracle,
        eager=torch.nn.functional.linear,
        small=(5, 7, 3),
        awkward=((67, 13, 17), (99, 77, 83), (64, 131, 1)),
        large=((1100, 403, 129), (70, 1025, 64)),
        long_batch_row=(1, 64, 64),  # narrower layers go to torch, whose sums do drift
        make_inputs=contract_inputs,
    ),
    benchmark=None,
)

"""PNN's outer-product layer: out[b, d] = ⟨weight[d], s sᵀ⟩, where s = Σᵢ f[b, i]."""

import itertools
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fastrec import ops
from fastrec.bench.workload import BATCH, DIM, FIELDS, UNITS, Benchmark, Contract, Cost, Workload
from fastrec.bench.workloads import _pairs
from fastrec.bench.workloads._products import Linear, on_onednn


def oracle(f: Tensor, weight: Tensor) -> Tensor:
    total: Any = 0
    for i, j in itertools.product(range(f.shape[1]), repeat=2):
        outer = f[:, i, :, None] * f[:, j, None, :]
        total = total + (outer[:, None] * weight).sum((2, 3))
    return total


def einsum(f: Tensor, weight: Tensor) -> Tensor:
    s = f.sum(1)
    return torch.einsum("bmn,dmn->bd", s[:, :, None] * s[:, None, :], weight)


def flat(f: Tensor, weight: Tensor, linear: Linear = functional.linear) -> Tensor:
    s = f.sum(1)
    return linear((s[:, :, None] * s[:, None, :]).flatten(1), weight.flatten(1))


def triangle(f: Tensor, weight: Tensor, linear: Linear = functional.linear) -> Tensor:
    """Multiplies the upper triangles of s sᵀ and W + Wᵀ."""
    dim = f.shape[2]
    i, j, counts = _pairs.triangle(dim, f, _pairs.dim_indices)
    s = f.sum(1).T.contiguous()
    folded = (weight + weight.mT).flatten(1).index_select(1, i * dim + j) * (counts / 2)
    return linear((s.index_select(0, i) * s.index_select(0, j)).T, folded)


WORKLOAD = Workload(
    name="opnn",
    function=ops.opnn,
    axes={"B": BATCH, "N": FIELDS, "M": DIM, "D": UNITS},
    inputs={"f": "BNM", "weight": "DMM"},
    contract=Contract(
        oracle=oracle,
        eager=flat,
        small=(5, 4, 3, 6),
        awkward=((7, 13, 10, 67), (67, 2, 4, 17), (3, 5, 19, 9)),
        large=((421, 39, 16, 150), (203, 7, 33, 70), (5, 3, 50, 300), (70, 30, 150, 130)),
        bfloat16_products=((203, 7, 17, 99),),
        short_batch_routes=("direct",),
    ),
    benchmark=Benchmark(
        rivals={"einsum": einsum, "flat": flat, "triangle": triangle},
        cpu_rivals={"flat, oneDNN": on_onednn(flat), "triangle, oneDNN": on_onednn(triangle)},
        multiply_adds=lambda B, N, M, D: B * M * (M + 1) / 2 * D,
        plain_cost=lambda B, N, M, D: Cost(
            values=max(B * max(N * M, D), (B + D) * M * M), multiply_adds=B * M * M * D
        ),
        headline=("B=4096 N=39 M=16 D=400",),
        other_shapes=("B=4001 N=37 M=17 D=389", "B=32 N=26 M=16 D=128"),
        gpu_shapes=("B=30001 N=37 M=17 D=389", "B=10001 N=20 M=64 D=128"),
    ),
)

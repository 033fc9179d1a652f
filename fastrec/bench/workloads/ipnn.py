"""PNN's inner-product layer: out[b, d] = ‖Σᵢ theta[d, i] f[b, i]‖²."""

import itertools
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fastrec import ops
from fastrec.bench.workload import (
    BATCH,
    DIM,
    FIELDS,
    UNITS,
    Benchmark,
    Contract,
    Cost,
    Variant,
    Workload,
)
from fastrec.bench.workloads._pairs import field_indices, triangle
from fastrec.bench.workloads._products import Linear, on_onednn


def oracle(f: Tensor, theta: Tensor, squared: bool) -> Tensor:
    total: Any = 0
    for i, j in itertools.product(range(f.shape[1]), repeat=2):
        total = total + (f[:, i] * f[:, j]).sum(1)[:, None] * theta[:, i] * theta[:, j]
    return total if squared else total.sqrt()


def eager(f: Tensor, theta: Tensor, squared: bool) -> Tensor:
    return einsum(f, theta) if squared else (theta @ f).norm(dim=2)


def einsum(f: Tensor, theta: Tensor) -> Tensor:
    return torch.einsum("bnm,dn->bdm", f, theta).square().sum(2)


def one_product(f: Tensor, theta: Tensor, linear: Linear = functional.linear) -> Tensor:
    projections = linear(f.mT.flatten(0, 1), theta)
    return projections.unflatten(0, (len(f), f.shape[2])).square().sum(1)


def gram(f: Tensor, theta: Tensor, linear: Linear = functional.linear) -> Tensor:
    """Multiplies the upper triangles of each row's Gram matrix and each unit's θθᵀ."""
    fields = f.shape[1]
    i, j, counts = triangle(fields, f, field_indices)
    packed = torch.bmm(f, f.mT).flatten(1).index_select(1, i * fields + j)
    weights = theta.T.index_select(0, i) * theta.T.index_select(0, j) * counts[:, None]
    return linear(packed, weights.T)


def whole_gram(f: Tensor, theta: Tensor) -> Tensor:
    """Does twice the multiply-adds of `gram`, and no indexing."""
    return torch.bmm(f, f.mT).flatten(1) @ (theta[:, :, None] * theta[:, None, :]).flatten(1).T


WORKLOAD = Workload(
    name="ipnn",
    function=ops.ipnn,
    axes={"B": BATCH, "N": FIELDS, "M": DIM, "D": UNITS},
    inputs={"f": "BNM", "theta": "DN"},
    contract=Contract(
        oracle=oracle,
        eager=eager,
        small=(5, 4, 3, 6),
        awkward=((7, 13, 10, 67), (2, 67, 3, 17), (3, 5, 101, 9), (35, 3, 1, 5)),
        large=(
            (421, 39, 16, 150),
            (203, 7, 33, 401),
            (2, 30, 250, 300),
            (150, 200, 3, 130),
            (301, 39, 10, 21),
        ),
        variants=(Variant({"squared": True}), Variant({"squared": False})),
        bfloat16_products=((75, 39, 17, 151),),
    ),
    benchmark=Benchmark(
        rivals={"einsum": einsum, "one_product": one_product, "gram": gram},
        cpu_rivals={"one_product, oneDNN": on_onednn(one_product), "gram, oneDNN": on_onednn(gram)},
        multiply_adds=lambda B, N, M, D: B * min(N * M * D, N * (N + 1) / 2 * (D + M)),
        plain_cost=lambda B, N, M, D: Cost(
            values=B * max(N * M, D * M / 4, D, N * N / 4), multiply_adds=B * N * min(N, M) * D
        ),
        headline=("B=4096 N=39 M=16 D=400", "B=1024 N=22 M=64 D=256"),
        other_shapes=("B=4001 N=37 M=10 D=389", "B=999 N=23 M=61 D=250", "B=32 N=26 M=16 D=128"),
        rival_values={"gram": lambda B, N, M, D: (B + D) * N * N / 4},
        gpu_rivals={"whole_gram": whole_gram},
        gpu_shapes=("B=30001 N=37 M=10 D=389", "B=9999 N=23 M=61 D=250", "B=10001 N=150 M=4 D=130"),
    ),
)

"""A factorization machine on dense features: out[b] = Σ_{i<j} ⟨v[i], v[j]⟩ z[b, i] z[b, j]."""

import itertools
from typing import Any

from torch import Tensor
from torch.nn import functional

from fastrec import ops
from fastrec.bench.workload import BATCH, Axis, Benchmark, Contract, Cost, Workload
from fastrec.bench.workloads._products import Linear, on_onednn

FEATURES = Axis("features", (2, 4096), minimum=2)
FACTORS = Axis("factors", (1, 256))


def oracle(z: Tensor, v: Tensor) -> Tensor:
    total: Any = 0
    for i, j in itertools.combinations(range(z.shape[1]), 2):
        total = total + (v[i] * v[j]).sum() * z[:, i] * z[:, j]
    return total


def two_products(z: Tensor, v: Tensor) -> Tensor:
    return 0.5 * ((z @ v).square() - z.square() @ v.square()).sum(1)


def one_product(z: Tensor, v: Tensor) -> Tensor:
    return 0.5 * ((z @ v).square().sum(1) - (z.square() * v.square().sum(1)).sum(1))


def matrix_vector(z: Tensor, v: Tensor, linear: Linear = functional.linear) -> Tensor:
    return 0.5 * (linear(z, v.T).square().sum(1) - z.square() @ v.square().sum(1))


WORKLOAD = Workload(
    name="fm_dense",
    function=ops.fm_dense,
    axes={"B": BATCH, "n": FEATURES, "k": FACTORS},
    inputs={"z": "Bn", "v": "nk"},
    contract=Contract(
        oracle=oracle,
        eager=two_products,
        small=(5, 4, 3),
        awkward=((35, 37, 10), (3, 16, 67), (7, 2, 5)),
        large=((1021, 256, 32), (203, 1001, 7), (301, 9, 130), (5, 701, 50)),
        bfloat16_products=((203, 301, 33),),
    ),
    benchmark=Benchmark(
        rivals={
            "two_products": two_products,
            "one_product": one_product,
            "matrix_vector": matrix_vector,
        },
        cpu_rivals={"matrix_vector, oneDNN": on_onednn(matrix_vector)},
        multiply_adds=lambda B, n, k: B * n * k,
        plain_cost=lambda B, n, k: Cost(values=B * max(n, k), multiply_adds=B * n * k),
        headline=("B=4096 n=256 k=32",),
        other_shapes=("B=4001 n=251 k=30", "B=32 n=100 k=8", "B=2000 n=300 k=24"),
        gpu_shapes=("B=60001 n=251 k=30", "B=20001 n=1000 k=130"),
    ),
)

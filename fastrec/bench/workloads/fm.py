"""A factorization machine's pairwise term: out[b] = Σ_{i<j} ⟨f[b, i], f[b, j]⟩."""

import itertools
from typing import Any

from torch import Tensor

from fastrec import ops
from fastrec.bench.workload import BATCH, DIM, FIELDS, Benchmark, Contract, Cost, Variant, Workload


def oracle(f: Tensor, reduce: bool) -> Tensor:
    total: Any = sum(f[:, i] * f[:, j] for i, j in itertools.combinations(range(f.shape[1]), 2))
    return total.sum(1) if reduce else total


def eager(f: Tensor, reduce: bool) -> Tensor:
    return squares(f) if reduce else 0.5 * (f.sum(1).square() - f.square().sum(1))


def squares(f: Tensor) -> Tensor:
    return 0.5 * (f.sum(1).square() - f.square().sum(1)).sum(1)


WORKLOAD = Workload(
    name="fm",
    function=ops.fm,
    axes={"B": BATCH, "N": FIELDS, "M": DIM},
    inputs={"f": "BNM"},
    contract=Contract(
        oracle=oracle,
        eager=eager,
        small=(5, 4, 3),
        awkward=((19, 13, 10), (3, 2, 67), (7, 9, 5), (33, 5, 2)),
        large=((1021, 39, 16), (67, 200, 37), (33, 70, 131), (3001, 30, 1)),
        variants=(Variant({"reduce": True}), Variant({"reduce": False})),
    ),
    benchmark=Benchmark(
        rivals={"squares": squares},
        multiply_adds=lambda B, N, M: B * N * M,
        plain_cost=lambda B, N, M: Cost(values=B * N * M),
        headline=("B=4096 N=39 M=16",),
        other_shapes=("B=4001 N=37 M=10", "B=32 N=26 M=16", "B=2000 N=17 M=40"),
        gpu_shapes=("B=60001 N=37 M=10", "B=10001 N=150 M=70"),
    ),
)

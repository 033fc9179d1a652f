"""The inner product of each pair of fields: out[b, p] = ⟨f[b, i], f[b, j]⟩."""

import torch
from torch import Tensor

from fastrec import ops
from fastrec.bench.workload import BATCH, DIM, Benchmark, Contract, Cost, Workload
from fastrec.bench.workloads._pairs import AWKWARD, LARGE, PAIRED_FIELDS, SMALL, pairs, stack_pairs


def oracle(f: Tensor) -> Tensor:
    return stack_pairs(f, lambda _, i, j: (f[:, i] * f[:, j]).sum(1))


def indexed(f: Tensor) -> Tensor:
    i, j = pairs(f)
    return (f[:, i] * f[:, j]).sum(2)


def bmm(f: Tensor) -> Tensor:
    i, j = pairs(f)
    return torch.bmm(f, f.mT).flatten(1).index_select(1, i * f.shape[1] + j)


WORKLOAD = Workload(
    name="pair_inner",
    function=ops.pair_inner,
    axes={"B": BATCH, "N": PAIRED_FIELDS, "M": DIM},
    inputs={"f": "BNM"},
    contract=Contract(oracle=oracle, eager=bmm, small=SMALL, awkward=AWKWARD, large=LARGE),
    benchmark=Benchmark(
        rivals={"indexed": indexed, "bmm": bmm},
        multiply_adds=lambda B, N, M: B * N * (N - 1) / 2 * M,
        plain_cost=lambda B, N, M: Cost(values=B * N * max(N, M), multiply_adds=B * N * N * M),
        headline=("B=4096 N=39 M=10",),
        other_shapes=("B=2001 N=27 M=64",),
        gpu_shapes=("B=20001 N=27 M=128", "B=5001 N=130 M=8"),
    ),
)

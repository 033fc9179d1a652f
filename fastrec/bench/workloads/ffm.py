"""The field-aware pairwise term of FFM: out[b] = Σ_{i<j} ⟨f[b, i, j], f[b, j, i]⟩."""

import torch
from torch import Tensor

from fastrec import ops
from fastrec.bench.workload import BATCH, DIM, Benchmark, Contract, Cost, Variant, Workload
from fastrec.bench.workloads._pairs import AWKWARD, LARGE, PAIRED_FIELDS, SMALL, pairs, stack_pairs


def oracle(f: Tensor, reduce: str) -> Tensor:
    products = stack_pairs(f, lambda _, i, j: f[:, i, j] * f[:, j, i])
    return {"all": products.sum((1, 2)), "dim": products.sum(2), "none": products}[reduce]


def indexed(f: Tensor) -> Tensor:
    i, j = pairs(f)
    return (f[:, i, j] * f[:, j, i]).sum((1, 2))


def selected(f: Tensor) -> Tensor:
    i, j = pairs(f)
    fields, flat = f.shape[1], f.flatten(1, 2)
    return (flat.index_select(1, i * fields + j) * flat.index_select(1, j * fields + i)).sum((1, 2))


def masked(f: Tensor) -> Tensor:
    upper = torch.ones(f.shape[1:3], dtype=f.dtype, device=f.device).triu(1)
    return (f * f.transpose(1, 2) * upper[:, :, None]).sum((1, 2, 3))


WORKLOAD = Workload(
    name="ffm",
    function=ops.ffm,
    axes={"B": BATCH, "N": PAIRED_FIELDS, "M": DIM},
    inputs={"f": "BNNM"},
    contract=Contract(
        oracle=oracle,
        eager=oracle,
        small=SMALL,
        awkward=AWKWARD,
        large=LARGE,
        variants=tuple(Variant({"reduce": reduce}) for reduce in ("all", "dim", "none")),
    ),
    benchmark=Benchmark(
        rivals={"indexed": indexed, "selected": selected, "masked": masked},
        multiply_adds=lambda B, N, M: B * N * (N - 1) / 2 * M,
        plain_cost=lambda B, N, M: Cost(values=B * N * N * M),
        headline=("B=1024 N=39 M=4",),
        other_shapes=("B=2001 N=23 M=10",),
        gpu_shapes=("B=20001 N=23 M=10",),
    ),
)

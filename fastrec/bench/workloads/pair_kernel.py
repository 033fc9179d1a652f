"""A learnt bilinear form for each pair of fields: out[b, p] = f[b, j]ᵀ kernel[:, p] f[b, i]."""

import torch
from torch import Tensor

from fastrec import ops
from fastrec.bench.workload import BATCH, DIM, Benchmark, Contract, Cost, Variant, Workload
from fastrec.bench.workloads._pairs import AWKWARD, LARGE, PAIRED_FIELDS, SMALL, pairs, stack_pairs


def oracle(f: Tensor, kernel: Tensor) -> Tensor:
    def term(pair: int, i: int, j: int) -> Tensor:
        matrix = kernel[:, pair] if kernel.dim() == 3 else kernel[pair].expand(f.shape[2]).diag()
        return (f[:, j, :, None] * matrix * f[:, i, None, :]).sum((1, 2))

    return stack_pairs(f, term)


def eager(f: Tensor, kernel: Tensor) -> Tensor:
    if kernel.dim() == 3:
        return broadcast(f, kernel)
    i, j = pairs(f)
    return (f[:, i] * f[:, j] * kernel).sum(2)


def broadcast(f: Tensor, kernel: Tensor) -> Tensor:
    i, j = pairs(f)
    return ((f[:, None, i] * kernel).sum(3).mT * f[:, j]).sum(2)


def einsum(f: Tensor, kernel: Tensor) -> Tensor:
    i, j = pairs(f)
    mapped = torch.einsum("bpc,apc->bpa", f.index_select(1, i), kernel)
    return (mapped * f.index_select(1, j)).sum(2)


def batch_last(f: Tensor, kernel: Tensor) -> Tensor:
    i, j = pairs(f)
    transposed = f.permute(1, 2, 0).contiguous()
    mapped = torch.bmm(kernel.transpose(0, 1), transposed.index_select(0, i))
    return (mapped * transposed.index_select(0, j)).sum(1).T


WORKLOAD = Workload(
    name="pair_kernel",
    function=ops.pair_kernel,
    axes={"B": BATCH, "N": PAIRED_FIELDS, "M": DIM},
    inputs={"f": "BNM", "kernel": "MPM"},
    contract=Contract(
        oracle=oracle,
        eager=eager,
        small=SMALL,
        awkward=AWKWARD,
        large=LARGE,
        # A matrix, a vector or a number for each pair.
        variants=tuple(Variant(inputs={"kernel": axes}) for axes in ("MPM", "PM", "P1")),
        bfloat16_products=((203, 5, 17), (33, 5, 35)),
    ),
    benchmark=Benchmark(
        rivals={"broadcast": broadcast, "einsum": einsum, "batch_last": batch_last},
        multiply_adds=lambda B, N, M: B * N * (N - 1) / 2 * M * (M + 1),
        plain_cost=lambda B, N, M: Cost(
            values=(B + M) * N * N * M / 2, multiply_adds=B * N * N * M * M
        ),
        headline=("B=1024 N=39 M=10",),
        other_shapes=("B=501 N=23 M=17",),
        gpu_shapes=("B=5001 N=23 M=17", "B=2001 N=12 M=70"),
    ),
)

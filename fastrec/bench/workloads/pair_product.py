"""The elementwise product of each pair of fields: out[b, p] = f[b, i] ∘ f[b, j]."""

from torch import Tensor

from fastrec import ops
from fastrec.bench.workload import BATCH, DIM, Benchmark, Contract, Cost, Workload
from fastrec.bench.workloads._pairs import AWKWARD, LARGE, PAIRED_FIELDS, SMALL, pairs, stack_pairs


def oracle(f: Tensor) -> Tensor:
    return stack_pairs(f, lambda _, i, j: f[:, i] * f[:, j])


def selected(f: Tensor) -> Tensor:
    i, j = pairs(f)
    return f.index_select(1, i) * f.index_select(1, j)


WORKLOAD = Workload(
    name="pair_product",
    function=ops.pair_product,
    axes={"B": BATCH, "N": PAIRED_FIELDS, "M": DIM},
    inputs={"f": "BNM"},
    contract=Contract(oracle=oracle, eager=oracle, small=SMALL, awkward=AWKWARD, large=LARGE),
    benchmark=Benchmark(
        rivals={"selected": selected},
        multiply_adds=lambda B, N, M: B * N * (N - 1) / 2 * M,
        plain_cost=lambda B, N, M: Cost(values=B * N * N * M / 2),
        other_shapes=("B=1024 N=39 M=10",),
    ),
)

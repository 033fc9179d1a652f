"""A field-aware factorization machine from ids to score: `lookup` and `ffm` in one kernel."""

from torch import Tensor

from fastrec import ops
from fastrec.bench.workload import Benchmark, Cost, Workload
from fastrec.bench.workloads import _lookups, _pairs, ffm

INPUTS = {"ids": "BN", "table": "RW"}  # a row holds W = N × M values: a vector for each field
MAX_TESTED_FIELDS = 19  # the reference formula's memory grows with the square of the columns


def oracle(ids: Tensor, table: Tensor, linear: Tensor, wide: bool) -> Tensor:
    fields = len(_lookups.layout_of(ids, table, wide).sizes)
    return _lookups.factorization_machine(
        ids, table, linear, wide, lambda vector, j: vector.chunk(fields, 1)[j]
    )


def selected(ids: Tensor, table: Tensor) -> Tensor:
    return ffm.selected(_lookups.plain_lookup(ids, table).unflatten(2, (ids.shape[1], -1)))


def contract_inputs(B: int, N: int, M: int, V: int, wide: bool) -> list[Tensor]:
    fields = min(N, MAX_TESTED_FIELDS)
    return _lookups.contract_inputs(B, fields, fields * M, V, wide, linear=True)


WORKLOAD = Workload(
    name="lookup_ffm",
    function=_lookups.with_equal_fields(ops.lookup_ffm),
    axes={**_lookups.AXES, "N": _pairs.PAIRED_FIELDS},
    inputs=INPUTS,
    contract=_lookups.contract(
        ops.lookup_ffm,
        oracle,
        make_inputs=contract_inputs,
        inputs=INPUTS | {"linear": "R1"},
        large=((221, 19, 4, 300), *_lookups.LARGE[1:]),
    ),
    benchmark=Benchmark(
        rivals={"selected": selected},
        multiply_adds=lambda B, N, M, V: B * N * (N - 1) / 2 * M,
        plain_cost=lambda B, N, M, V: Cost(values=(B + V) * N * N * M),
        other_shapes=("B=1024 N=39 M=4 V=1000",),
        make_inputs=lambda B, N, M, V: _lookups.benchmark_inputs(B, N, N * M, V),
    ),
)

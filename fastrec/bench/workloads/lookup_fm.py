"""A factorization machine from ids to score: `lookup` and `fm` in one kernel."""

import functools

from torch import Tensor

from fastrec import ops
from fastrec.bench.workload import Benchmark, Cost, Workload
from fastrec.bench.workloads import _lookups, fm


def oracle(ids: Tensor, table: Tensor, linear: Tensor, wide: bool) -> Tensor:
    return _lookups.factorization_machine(ids, table, linear, wide, lambda vector, _: vector)


def squares(ids: Tensor, table: Tensor) -> Tensor:
    return fm.squares(_lookups.plain_lookup(ids, table))


WORKLOAD = Workload(
    name="lookup_fm",
    function=_lookups.with_equal_fields(ops.lookup_fm),
    axes=_lookups.AXES,
    inputs=_lookups.INPUTS,
    contract=_lookups.contract(
        ops.lookup_fm,
        oracle,
        make_inputs=functools.partial(_lookups.contract_inputs, linear=True),
        inputs=_lookups.INPUTS | {"linear": "R1"},
    ),
    benchmark=Benchmark(
        rivals={"squares": squares},
        multiply_adds=lambda B, N, M, V: B * N * M,
        plain_cost=lambda B, N, M, V: Cost(values=(B + V) * N * M),
        other_shapes=("B=4096 N=39 M=16 V=5000",),
        make_inputs=_lookups.benchmark_inputs,
    ),
)

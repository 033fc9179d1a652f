"""The embedding look-up of all fields at once: out[b, i] = table[offset[i] + ids[b, i]]."""

import functools
import itertools
from typing import Any

import torch
from torch import Tensor

from fastrec import ops
from fastrec.bench.workload import Benchmark, Cost, Workload
from fastrec.bench.workloads import _lookups


def oracle(ids: Tensor, table: Tensor, wide: bool) -> Tensor:
    by_field = itertools.groupby(_lookups.column_vectors(ids, table, wide), lambda x: x[0])
    bags: list[Any] = [sum(vector for _, vector in columns) for _, columns in by_field]
    return torch.stack(bags, 1)


WORKLOAD = Workload(
    name="lookup",
    function=_lookups.with_equal_fields(ops.lookup),
    axes=_lookups.AXES,
    inputs=_lookups.INPUTS,
    contract=_lookups.contract(
        ops.lookup,
        oracle,
        make_inputs=functools.partial(_lookups.contract_inputs, linear=False),
        inputs=_lookups.INPUTS,
    ),
    benchmark=Benchmark(
        rivals={"embedding": _lookups.plain_lookup},
        multiply_adds=lambda B, N, M, V: B * N * M,
        plain_cost=lambda B, N, M, V: Cost(values=(B + V) * N * M),
        headline=("B=4096 N=39 M=16 V=5000",),
        make_inputs=_lookups.benchmark_inputs,
    ),
)

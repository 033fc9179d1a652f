"""The entries that the contract tests run over: every variant of every workload."""

from dataclasses import replace

import pytest

from fastrec.bench.workloads import WORKLOADS
from tests.ops.entry import Entry


def oracle_of(op):
    """Returns the operation's definition in literal loops."""
    return WORKLOADS[op].contract.oracle


def _each_route(entry):
    if entry.has_two_routes:
        return [replace(entry, packed=False), replace(entry, packed=True)]
    return [entry]


ENTRIES = [
    Entry(workload, variant)
    for workload in WORKLOADS.values()
    for variant in workload.contract.variants
]
ROUTES = [routed for entry in ENTRIES for routed in _each_route(entry)]
GPU_ENTRIES = [entry for entry in ENTRIES if entry.has_gpu_kernel]

every_entry = pytest.mark.parametrize("entry", ENTRIES, ids=str)

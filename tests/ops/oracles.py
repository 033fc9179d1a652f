"""`oracles.<op>` is that operation's definition in literal loops, taken from its workload."""

from fastrec.bench.workloads import WORKLOADS


def __getattr__(op):
    if op not in WORKLOADS:
        raise AttributeError(f"no operation is named {op!r}")
    return WORKLOADS[op].contract.oracle

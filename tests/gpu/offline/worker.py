"""Runs the cases of some operations for one target, in a process that does nothing else."""

import os
import traceback
import warnings
from dataclasses import dataclass, field

import torch
from triton.runtime.cache import triton_key

from fastrec.ops._core.self_check import ALL_CHECKS
from fastrec.ops._triton.launcher import compiling_only
from tests.gpu.offline.checks import problems, resources
from tests.gpu.offline.plans import plan
from tests.gpu.offline.targets import TARGETS, pretend

# This hashes all of Triton's files. Workers are forked after this import, and inherit the result.
triton_key()


@dataclass
class Report:
    kernels: dict[str, str] = field(default_factory=dict)  # each build's function, by its hash
    failures: list[str] = field(default_factory=list)
    seconds: float = 0.0  # of processor time


def work(target_name, operations, options):
    target = TARGETS[target_name]
    torch.set_num_threads(1)
    pretend(target)
    cases = [case for case in plan(target, options.quick) if case.op in operations]
    return run(target, cases, options.cubins, options.verbose)


def run(target, cases, cubins=None, verbose=False):
    """Builds and checks all cases, whatever fails."""
    report, start, seen = Report(), _processor_seconds(), {}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.filterwarnings("error", "fastrec uses the plain PyTorch formula for")
        for case in cases:
            try:
                found = list(_check_case(target, case, seen))
            except Exception as error:
                traceback.print_exc()
                found = [f"{type(error).__name__}: {error}"]
                for check in ALL_CHECKS:  # The next case must not go to the formula.
                    check.failed.clear()
            report.failures += [f"{case.name}: {problem}" for problem in found]
    report.failures += _check_decision(target, seen, [str(x.message) for x in caught])
    for key, (function, build, case) in seen.items():
        report.kernels[key] = full_name(function)
        if cubins and target.name == "sm_90":
            (cubins / f"{build.name}-{key[:12]}.cubin").write_bytes(build.asm["cubin"])
        if verbose:
            registers, spilled = resources(build)
            usage = f"{registers} registers, {spilled} B spilled, {build.metadata.shared} B shared"
            print(f"{target.name} {case.name} {build.name}-{key[:12]}: {usage}", flush=True)
    report.seconds = _processor_seconds() - start
    return report


def _processor_seconds():
    times = os.times()
    return times.user + times.system + times.children_user + times.children_system


def full_name(function):
    return f"{function.fn.__module__}.{function.__name__}"


def _builds_of(call):
    with compiling_only() as built:
        call()
    return {build.hash: (function, build) for function, build in built}


def _check_case(target, case, seen):
    """Yields the case's problems, and adds its builds to `seen`."""
    torch.backends.cuda.matmul.fp32_precision = "tf32" if case.tf32 else "ieee"
    first = _builds_of(case.call)
    for key, (function, build) in first.items():
        is_new = key not in seen
        seen.setdefault(key, (function, build, case))
        if target.gets_kernels and (is_new or case.timed or case.vectorised):
            yield from (f"{build.name} {problem}" for problem in problems(build, target, case))
    for name, call in case.later_calls:
        for key, (_, build) in _builds_of(call).items():
            if key not in first:
                yield f"{build.name} is built again for {name}"


def _check_decision(target, builds, warned):
    """Yields a problem unless fastrec chose as the target expects, and warned only if it must."""
    warned = [message for message in warned if message.startswith("fastrec uses")]
    if bool(builds) != target.gets_kernels:
        yield f"{len(builds)} kernels were built"
    if len(warned) != (0 if target.gets_kernels else 1):
        yield f"{len(warned)} warnings said that formulas are used: {warned}"

"""Builds the Triton kernels for real cards without one, and checks the builds."""

import argparse
import importlib
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import triton
from triton.runtime.jit import JITFunction

import fastrec
from tests.gpu.offline import worker
from tests.gpu.offline.plans import MULTIPLYING, OPERATIONS, THOROUGH_TARGETS, plan
from tests.gpu.offline.targets import TARGETS


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m tests.gpu.offline", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="the subset that CI builds")
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--ops", nargs="+", choices=OPERATIONS, default=OPERATIONS)
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count() or 1, 8))
    parser.add_argument("--cubins", type=Path, help="a folder that gets the builds for sm_90")
    parser.add_argument("--verbose", action="store_true", help="print each build's resources")
    options = parser.parse_args()
    if triton.knobs.runtime.interpret:
        parser.error("TRITON_INTERPRET is set, so nothing would be compiled")
    return options


def list_tasks(options):
    """Returns pairs of a target and the operations that one process builds, the slowest first."""
    tasks = []
    for name in options.targets:
        planned = {case.op for case in plan(TARGETS[name], options.quick)}
        operations = [op for op in options.ops if op in planned]
        if TARGETS[name].gets_kernels:
            tasks += [(name, [op]) for op in operations]
        else:  # All of them together must give one warning.
            tasks.append((name, operations))
    return sorted(tasks, key=lambda task: task[1][0] not in MULTIPLYING)


def in_new_process(target, operations, options):
    """Keeps fastrec's decisions for one card, and any crash of the compiler, to one task."""
    context = multiprocessing.get_context("forkserver")
    try:
        with ProcessPoolExecutor(1, context) as pool:
            return pool.submit(worker.work, target, operations, options).result()
    except BrokenProcessPool:
        return worker.Report(failures=[f"{', '.join(operations)}: the process crashed"])


def run_tasks(tasks, options):
    """Returns the reports of each target."""
    reports = {target: [] for target in options.targets}
    multiprocessing.set_forkserver_preload([worker.__name__])
    with ThreadPoolExecutor(options.jobs) as pool:
        running = {pool.submit(in_new_process, *task, options): task for task in tasks}
        for count, done in enumerate(as_completed(running), 1):
            (target, operations), report = running[done], done.result()
            reports[target].append(report)
            what = operations[0] if len(operations) == 1 else f"{len(operations)} operations"
            outcome = f"{len(report.kernels)} builds in {report.seconds:.0f} CPU s"
            lines = [f"[{count}/{len(tasks)}] {target} {what}: {outcome}", *report.failures]
            print(*lines, sep="\n    ", flush=True)
    return reports


def all_kernels():
    root = Path(fastrec.__file__).parent
    for path in [*root.glob("ops/*/gpu*.py"), *root.glob("ops/_triton/[a-z]*.py")]:
        name = ".".join(path.relative_to(root.parent).with_suffix("").parts)
        for function in vars(importlib.import_module(name)).values():
            if isinstance(function, JITFunction) and "program_id" in function.src:
                yield worker.full_name(function)


def summarise(reports, options):
    """Prints the builds of each target, and returns all failures."""
    print(f"\nTriton {triton.__version__}")
    failures, built = [], set()
    for target, own in reports.items():
        kernels = {key: name for report in own for key, name in report.kernels.items()}
        failed = [f"{target} {failure}" for report in own for failure in report.failures]
        seconds = sum(report.seconds for report in own)
        print(f"{target:7} {len(kernels):4} builds {len(failed):3} failures {seconds:5.0f} CPU s")
        failures += failed
        built.update(kernels.values())
    is_whole = not options.quick and set(options.ops) == set(OPERATIONS)
    if is_whole and set(THOROUGH_TARGETS) & set(options.targets):
        failures += [f"{name} was never built" for name in sorted(set(all_kernels()) - built)]
    return failures


def main():
    options = parse_options()
    if options.cubins:
        options.cubins.mkdir(parents=True, exist_ok=True)
    tasks = list_tasks(options)
    if not tasks:
        sys.exit("The quick subset has none of these operations for these targets.")
    failures = summarise(run_tasks(tasks, options), options)
    for failure in failures:
        print(f"FAILED: {failure}")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()

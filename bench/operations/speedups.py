"""Times every listed shape of every operation against its rivals, and saves the JSON.

With `--device cuda` it needs only torch and Triton, as `make gpu-check` promises.
"""

import contextlib
import dataclasses
import functools
import sys
from typing import NamedTuple

import torch

from bench.gpu_workers import measure_in_turn
from bench.results import output
from fastrec.bench import report
from fastrec.bench.cases import BENCHMARKS, GPU_CASES, HEADLINE, OTHER_CASES, Case, gpu_batches
from fastrec.bench.compare import Trial, compare, contenders

GPU_DTYPES = (torch.float32, torch.bfloat16)
CPU_SECONDS = 1.5
BOTH_PASSES = (True, False)  # values of `backward`


class GpuTask(NamedTuple):
    case: Case
    dtype: torch.dtype
    passes: tuple[bool, ...]
    with_compile: bool


def measure(trial, backward, with_compile, seconds):
    row = dataclasses.asdict(compare(trial, backward, with_compile, seconds))
    output.progress(
        row["dtype"], "backward" if backward else "forward ", *report.summary_cells(row)
    )
    return row


def cpu_rows(only, seconds):
    for case in (*HEADLINE, *OTHER_CASES):
        if only in str(case):
            trial = Trial(case)
            for backward in BOTH_PASSES:
                yield measure(trial, backward, case in HEADLINE, seconds)


def headline_tasks(case, dtype):
    small, *large = gpu_batches(case)
    with_compile = [GpuTask(x, dtype, BOTH_PASSES, with_compile=True) for x in large]
    return [GpuTask(small, dtype, BOTH_PASSES, with_compile=False), *with_compile]


def other_tasks(op, dtype):
    """Returns an operation's uneven shapes, and three batch sizes if it has no headline shape."""
    cases = [case for case in GPU_CASES if case.op == op]
    if not BENCHMARKS[op].headline:
        cases = gpu_batches(next(case for case in OTHER_CASES if case.op == op)) + cases
    return [GpuTask(case, dtype, BOTH_PASSES, with_compile=False) for case in cases]


def gpu_jobs(cases, only=""):
    """Returns a list of tasks for each process. `cases` is "headline" or "other"."""
    if cases == "headline":
        jobs = [headline_tasks(case, dtype) for case in HEADLINE for dtype in GPU_DTYPES]
    else:
        jobs = [other_tasks(op, dtype) for op in BENCHMARKS for dtype in GPU_DTYPES]
    chosen = ([task for task in job if only in str(task.case)] for job in jobs)
    return [job for job in chosen if job]


def prepare_gpu_job(seconds, tasks):
    # Making a trial resets the compiler, so all are made before any is compiled.
    trials = [(task, Trial(task.case, "cuda", task.dtype)) for task in tasks]
    measures = {}
    for task, trial in trials:
        for backward in task.passes:
            # Only compiling is wanted here. What fails now is tried again, alone, when it is timed.
            for name, formula in contenders(task.case, task.with_compile, "cuda").items():
                if name not in task.case.benchmark.rivals or task is tasks[0]:
                    with contextlib.suppress(Exception):
                        trial.run(formula, backward)
                    torch.cuda.empty_cache()
            name = f"{task.case}, {task.dtype}, {backward=}"
            measures[name] = functools.partial(measure, trial, backward, task.with_compile, seconds)
    return measures


def main():
    parser = output.parser(__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--seconds", type=float, help="least time for each row")
    parser.add_argument("--only", default="", help="a part of the names of the cases to time")
    parser.add_argument(
        "--cases", choices=["headline", "other"], default="headline", help="on a GPU, which shapes"
    )
    options = parser.parse_args()
    run = report.record("operations", options.device, rows=[])
    name = report.file_name(run)
    if options.device == "cuda":
        prepare = functools.partial(prepare_gpu_job, options.seconds or 0)
        rows = measure_in_turn(prepare, gpu_jobs(options.cases, options.only))
        name, run["cases"] = f"{name}-{options.cases}", options.cases
    else:
        rows = cpu_rows(options.only, CPU_SECONDS if options.seconds is None else options.seconds)
    failures = output.save_each(rows, run, options.out, name)
    if not (run["rows"] or failures):
        parser.error(f"no case has {options.only!r} in its name")
    output.show(run)
    if failures:
        sys.exit(f"{failures} could not be measured")


if __name__ == "__main__":
    main()

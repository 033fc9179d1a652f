"""Times every listed shape of every operation against its rivals, and saves the JSON.

With `--device cuda` it needs only torch and Triton, as `make gpu-check` promises.
"""

import dataclasses
import multiprocessing
import os
import re
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import torch

from bench.results import output
from fastrec.bench import report
from fastrec.bench.cases import GPU_CASES, HEADLINE, OTHER_CASES, Case, gpu_batches
from fastrec.bench.compare import OURS, Trial, compare, contenders

GPU_DTYPES = (torch.float32, torch.bfloat16)
BOTH_PASSES = (True, False)  # values of `backward`
_shared = {}  # in each worker process: the lock on the GPU, and the barrier that ends compiling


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


def cpu_rows(options):
    for case in (*HEADLINE, *OTHER_CASES):
        if options.only in str(case):
            trial = Trial(case)
            for backward in BOTH_PASSES:
                yield measure(trial, backward, case in HEADLINE, options.seconds)


def gpu_jobs(only):
    """Returns a list of tasks for each process: one process for each headline shape and dtype."""
    jobs, seen = [], set()
    for headline in HEADLINE:
        small, *large = gpu_batches(headline)
        # An operation's other shapes go with its first headline shape.
        others = [] if headline.op in seen else [x for x in GPU_CASES if x.op == headline.op]
        seen.add(headline.op)
        if only not in str(small):
            continue
        for dtype in GPU_DTYPES:
            jobs.append(
                [
                    GpuTask(small, dtype, BOTH_PASSES, with_compile=False),
                    *(GpuTask(case, dtype, BOTH_PASSES, with_compile=True) for case in large),
                    *(GpuTask(case, dtype, (True,), with_compile=False) for case in others),
                ]
            )
    return jobs


def start_worker(gpu_lock, all_compiled):
    _shared.update(gpu_lock=gpu_lock, all_compiled=all_compiled)


def compile_contenders(task, trial):
    for name, formula in contenders(task.case, task.with_compile, "cuda").items():
        if name == OURS or "compiled" in name:
            for backward in task.passes:
                trial.run(formula, backward)
                torch.cuda.empty_cache()


def run_gpu_job(tasks, seconds):
    """Compiles beside the other processes. Once all have, they take the GPU one at a time."""
    try:
        torch.set_num_threads(1)
        torch.backends.cudnn.allow_tf32 = False  # equal precision
        # Making a trial resets the compiler, so all are made before any is compiled.
        trials = [(task, Trial(task.case, "cuda", task.dtype)) for task in tasks]
        for task, trial in trials:
            compile_contenders(task, trial)
    finally:
        _shared["all_compiled"].wait()
    with _shared["gpu_lock"]:
        try:
            return [
                measure(trial, backward, task.with_compile, seconds)
                for task, trial in trials
                for backward in task.passes
            ]
        finally:
            torch.cuda.empty_cache()


def gpu_rows(options):
    """Uses many processes, since compiling the rivals takes far longer than timing them."""
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    jobs, context = gpu_jobs(options.only), multiprocessing.get_context("spawn")
    if not jobs:
        return
    lock_and_barrier = context.Lock(), context.Barrier(len(jobs))
    with ProcessPoolExecutor(len(jobs), context, start_worker, lock_and_barrier) as pool:
        futures = [pool.submit(run_gpu_job, job, options.seconds) for job in jobs]
    # Failed jobs come last, so that the others' rows are saved before the error is raised.
    for future in sorted(futures, key=lambda future: future.exception() is not None):
        yield from future.result()


def main():
    parser = output.parser(__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--seconds", type=float, default=1.5, help="least time for each row")
    parser.add_argument("--only", default="", help="a part of the names of the cases to time")
    options = parser.parse_args()
    run = None
    for row in gpu_rows(options) if options.device == "cuda" else cpu_rows(options):
        # The record starts with the first row, so that this process leaves the GPU to the workers.
        run = run or report.record("operations", options.device, rows=[])
        run["rows"].append(row)
        name = re.sub(r"\W+", "-", run["machine"].split(",")[0]).strip("-").lower()
        output.save(run, options.out, name)  # after each row, since the run is long
    if run is None:
        parser.error(f"no case has {options.only!r} in its name")
    output.show(run)


if __name__ == "__main__":
    main()

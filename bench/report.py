"""Times every case, contenders taking turns, and writes the tables that the manual links to."""

import argparse
import dataclasses
import multiprocessing
import os
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

from fastrec.bench import report
from fastrec.bench.cases import GPU_NEIGHBOURS, HEADLINE, NEIGHBOURS, gpu_batches
from fastrec.bench.compare import Trial, compare, contenders

RESULTS = Path(__file__).parents[1] / "docs" / "results"
GPU_DTYPES = (torch.float32, torch.bfloat16)
shared = {}  # between the processes: the lock on the GPU, and the barrier that ends compiling


def measure(trial, backward, with_compile, seconds):
    row = compare(trial, backward, with_compile, seconds)
    direction = "backward" if backward else "forward "
    print(row.dtype, direction, *report.long_row(row), sep="  ", flush=True)
    return row if with_compile else dataclasses.replace(row, case=f"{row.case} (eager rivals only)")


def cpu_rows(options):
    for case in (*HEADLINE, *NEIGHBOURS):
        if options.only in str(case):
            trial = Trial(case)
            for backward in (True, False):
                yield measure(trial, backward, case in HEADLINE, options.seconds)


def gpu_jobs(only):
    """For each process, its (case, dtype, directions, with torch.compile)."""
    jobs = []
    for headline in HEADLINE:
        small, *large = gpu_batches(headline)
        others = [c for c in GPU_NEIGHBOURS if c.op == headline.op]
        if any(job[0][0].op == headline.op for job in jobs):
            others = []
        for dtype in GPU_DTYPES:
            jobs.append([(small, dtype, (True, False), False)])
            jobs[-1] += [(case, dtype, (True, False), True) for case in large]
            jobs[-1] += [(case, dtype, (True,), False) for case in others]
    return [job for job in jobs if only in str(job[0][0])]


def share(gpu, compiled):
    shared.update(gpu=gpu, compiled=compiled)


def gpu_job(job, options):
    """Compiles beside the other processes. Once all have, they take the GPU one at a time."""
    try:
        torch.set_num_threads(1)
        torch.backends.cudnn.allow_tf32 = False  # equal precision
        trials = [(Trial(case, "cuda", dtype), *rest) for case, dtype, *rest in job]
        for trial, directions, with_compile in trials:
            for name, formula in contenders(trial.case, with_compile, "cuda").items():
                for backward in directions if "compiled" in name or name == "fastrec" else ():
                    trial.run(formula, backward)
                    torch.cuda.empty_cache()
    finally:
        shared["compiled"].wait()
    with shared["gpu"]:
        try:
            return [
                measure(trial, backward, with_compile, options.seconds)
                for trial, directions, with_compile in trials
                for backward in directions
            ]
        finally:
            torch.cuda.empty_cache()


def gpu_rows(options):
    """Compiling the rivals takes far longer than timing them, so it is shared out."""
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    jobs, context = gpu_jobs(options.only), multiprocessing.get_context("spawn")
    given = context.Lock(), context.Barrier(len(jobs))
    with ProcessPoolExecutor(len(jobs), context, share, given) as pool:
        futures = [pool.submit(gpu_job, job, options) for job in jobs]
    for future in sorted(futures, key=lambda f: f.exception() is not None):
        yield from future.result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--out", type=Path, default=RESULTS, help="folder for the tables")
    parser.add_argument("--seconds", type=float, default=1.5, help="least time for each row")
    parser.add_argument("--only", default="", help="a part of the names of the cases to time")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    rows = []
    for row in (gpu_rows if options.device == "cuda" else cpu_rows)(options):
        rows.append(row)
        machine = report.machine(options.device)
        name = re.sub(r"\W+", "-", machine.split(",")[0]).strip("-").lower()
        page = "gpu" if options.device == "cuda" else "benchmarks"
        intro = f"Written by `bench/report.py`; [{page}](../{page}.md) gives the method."
        (options.out / f"{name}.md").write_text(
            f"# {machine}\n\n{intro}\n\n{report.markdown(rows)}"
        )
    print(f"wrote {len(rows)} rows to {options.out}")


if __name__ == "__main__":
    main()

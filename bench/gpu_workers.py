"""Compiles a benchmark's jobs side by side in many processes, then times them one at a time.

On a GPU, compiling the contenders takes far longer than timing them.
"""

import contextlib
import itertools
import multiprocessing
import os
import traceback
from typing import NamedTuple

import torch

from fastrec.ops._core.self_check import ALL_CHECKS

BYTES_PER_JOB = 3 * 2**30  # of the GPU's memory, which a job keeps from compiling to timing


class Failure(NamedTuple):
    what: str
    error: str


def measure_in_turn(prepare, jobs, workers=None, bytes_per_job=BYTES_PER_JOB):
    """Yields each row as soon as it is measured, or a `Failure` in its place.

    `prepare(job)` compiles, and returns a dictionary of functions that each measure one row.
    """
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # Each worker reads it as it starts.
    context = multiprocessing.get_context("spawn")
    for wave in itertools.batched(jobs, workers or _count_workers(bytes_per_job)):
        started = []
        for job in wave:
            ours, theirs = context.Pipe()
            process = context.Process(target=_work, args=(prepare, job, theirs))
            process.start()
            theirs.close()
            started.append((job, process, ours))
        try:
            for _, _, pipe in started:
                pipe.poll(None)  # Nothing is timed while any process still compiles.
            for job, _, pipe in started:
                yield from _take_turn(job, pipe)
        finally:
            for _, process, _ in started:
                process.kill()
                process.join()


def _count_workers(bytes_per_job):
    by_memory = torch.cuda.get_device_properties(0).total_memory // bytes_per_job
    return max(1, min(by_memory, 2 * len(os.sched_getaffinity(0))))


def _take_turn(job, pipe):
    try:
        pipe.recv()
        pipe.send("your turn")
        yield from iter(pipe.recv, None)
    except (EOFError, OSError):
        yield Failure(str(job), "the process ended before it had finished")


def _work(prepare, job, pipe):
    torch.set_num_threads(1)
    torch.backends.cudnn.allow_tf32 = False  # equal precision
    measures, failures = {}, []
    with _noting_failure(str(job), failures.append):
        measures = prepare(job)
    torch.cuda.empty_cache()
    pipe.send("ready")
    pipe.recv()
    for failure in failures:
        pipe.send(failure)
    for name, measure in measures.items():
        with _noting_failure(name, pipe.send):
            row = measure()
            _refuse_fallbacks()
            pipe.send(row)
    torch.cuda.empty_cache()
    pipe.send(None)
    pipe.recv()  # It waits to be ended, since leaving the GPU would disturb the next one's timing.


def _refuse_fallbacks():
    """Keeps the formula's time from being reported as a kernel's."""
    if failed := [check.name for check in ALL_CHECKS if check.failed]:
        raise RuntimeError(f"the kernels of {', '.join(failed)} have failed their trials")


@contextlib.contextmanager
def _noting_failure(what, note):
    try:
        yield
    except Exception:
        note(Failure(what, traceback.format_exc()))

"""Measurement: median times of calls that take turns, peak memory, and the roofline."""

import ctypes
import gc
import re
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import torch

from fastrec.backend import current
from fastrec.ops._core.torch_compat import cuda_sleep

Step = Callable[[], object]

TURN_SECONDS = {"cpu": 0.01, "cuda": 0.003}  # short calls are repeated for this long in each turn
MIN_TURNS = 5
FMA_LOOP_LENGTH = 2**28  # multiply-adds for each thread, which take a few milliseconds
GEMM_SIDE = {"cpu": 768, "cuda": 4096}  # of the square matrices that measure the roofline
GPU_CLOCK_HZ = 2e9  # no card's clock is much faster
PR_SET_THP_DISABLE = 41  # Linux's prctl option that turns transparent huge pages off


def _seconds_per_call(step: Step, repeats: int, device: str) -> float:
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    for _ in range(repeats):
        step()
    wait()
    return (time.perf_counter() - start) / repeats


def take_turns(
    steps: Mapping[str, Step], seconds: float, device: str = "cpu", min_turns: int = MIN_TURNS
) -> dict[str, float]:
    """Returns each step's median time, over at least `seconds` and `min_turns`.

    The steps take turns, so that a change in the machine's load affects them all alike.
    """
    repeats = {}
    for name, step in steps.items():
        step()
        repeats[name] = max(1, int(TURN_SECONDS[device] / _seconds_per_call(step, 1, device)))
    samples: dict[str, list[float]] = {name: [] for name in steps}
    end, turns = time.perf_counter() + seconds, 0
    while turns < min_turns or time.perf_counter() < end:
        for name, step in steps.items():
            step()  # warms the caches and the allocator after the other steps
            samples[name].append(_seconds_per_call(step, repeats[name], device))
        turns += 1
    return {name: statistics.median(times) for name, times in samples.items()}


def gpu_turns(
    steps: Mapping[str, Step], seconds: Mapping[str, float], turns: int
) -> dict[str, float]:
    """Returns each step's median time on the GPU alone, as in a larger model or a CUDA graph.

    The GPU spins while the host queues the work, so that launch overhead is not counted. The
    steps' wall-clock times, `seconds`, decide how long it spins.
    """
    samples: dict[str, list[float]] = {name: [] for name in steps}
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    for name, step in list(steps.items()) * turns:
        repeats = 4 if seconds[name] < 1e-3 else 1
        cuda_sleep(int(GPU_CLOCK_HZ * (5e-4 + 1.5 * repeats * min(seconds[name], 2e-3))))
        start.record()
        for _ in range(repeats):
            step()
        end.record()
        end.synchronize()
        samples[name].append(start.elapsed_time(end) / 1e3 / repeats)
    return {name: statistics.median(times) for name, times in samples.items()}


def peak_bytes(step: Step, device: str = "cpu") -> int | None:
    """Returns how far one call raises the memory in use, scratch included, or None if unknown."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step()
        return torch.cuda.max_memory_allocated() - before
    gc.collect()
    try:
        libc = ctypes.CDLL(None)
        libc.malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    except (AttributeError, OSError):  # not Linux with glibc
        return None
    before = _high_water()
    libc.prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0)  # a huge page would count 2 MB for one byte touched
    try:
        step()
    finally:
        libc.prctl(PR_SET_THP_DISABLE, 0, 0, 0, 0)
    return _high_water() - before


def _high_water() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


class ArithmeticRoof:
    """A `step` that does `multiply_adds` as fast as the device can.

    On the CPU it is a loop of independent FMAs in registers, on every thread, with the bf16 dot
    products if they serve this dtype. On a GPU, and without the C++ kernels, it is a large GEMM.
    """

    step: Step

    def __init__(self, device: str, dtype: torch.dtype) -> None:
        kernels = current.kernels
        if device == "cpu" and kernels is not None:
            bf16_dot = dtype == torch.bfloat16 and kernels.has_bfloat16_products
            self.multiply_adds = FMA_LOOP_LENGTH * torch.get_num_threads()
            self.step = lambda: kernels.fma_loop(FMA_LOOP_LENGTH, bf16_dot)
        else:
            side = GEMM_SIDE[device]
            a, b, c = (torch.randn(side, side, device=device).to(dtype) for _ in range(3))
            self.multiply_adds = side**3
            self.step = lambda: torch.mm(a, b, out=c)


class Roofline:
    """Two `steps`, timed in turns with the contenders, that show what the machine can do.

    One is an `ArithmeticRoof`, and the other a copy that moves `bytes_moved` in all.
    """

    def __init__(self, bytes_moved: int, device: str, dtype: torch.dtype) -> None:
        self._arithmetic = ArithmeticRoof(device, dtype)
        values = bytes_moved // 8 + 1  # each is four bytes read and four written
        source, target = (torch.ones(values, device=device) for _ in range(2))
        self.steps: dict[str, Step] = {
            "arithmetic roof": self._arithmetic.step,
            "copy roof": lambda: torch.neg(source, out=target),
        }

    def seconds(self, times: Mapping[str, float], multiply_adds: float) -> float:
        """Returns the least time for the arithmetic and the traffic, given the steps' `times`."""
        share = multiply_adds / self._arithmetic.multiply_adds
        return max(times["arithmetic roof"] * share, times["copy roof"])

"""Clocks and gauges: medians of calls that take turns, peak memory, and the machine's roofs."""

import ctypes
import gc
import re
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import torch

Step = Callable[[], object]

TURN_SECONDS = {"cpu": 0.01, "cuda": 0.003}  # short calls are repeated for this long in each turn
GPU_CLOCK = 2e9  # no card's is much faster
MIN_TURNS = 5


def _seconds(step: Step, repeats: int, device: str) -> float:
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
    """Each step's median time. Taking turns spreads a noisy neighbour evenly over all."""
    repeats = {}
    for name, step in steps.items():
        step()
        repeats[name] = max(1, int(TURN_SECONDS[device] / _seconds(step, 1, device)))
    samples: dict[str, list[float]] = {name: [] for name in steps}
    end, turns = time.perf_counter() + seconds, 0
    while turns < min_turns or time.perf_counter() < end:
        for name, step in steps.items():
            step()  # each meets the caches and the allocator as its own last call left them
            samples[name].append(_seconds(step, repeats[name], device))
        turns += 1
    return {name: statistics.median(times) for name, times in samples.items()}


def gpu_turns(
    steps: Mapping[str, Step], seconds: Mapping[str, float], turns: int
) -> dict[str, float]:
    """Each step's median time on the GPU alone, as within a larger model or a CUDA graph.

    The GPU spins while the host queues the work. `seconds` tells for how long it must.
    """
    samples: dict[str, list[float]] = {name: [] for name in steps}
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    for name, step in list(steps.items()) * turns:
        repeats = 4 if seconds[name] < 1e-3 else 1
        torch.cuda._sleep(int(GPU_CLOCK * (5e-4 + 1.5 * repeats * min(seconds[name], 2e-3))))
        start.record()
        for _ in range(repeats):
            step()
        end.record()
        end.synchronize()
        samples[name].append(start.elapsed_time(end) / 1e3 / repeats)
    return {name: statistics.median(times) for name, times in samples.items()}


def peak_bytes(step: Step, device: str = "cpu") -> int | None:
    """How far one call raises the memory in use, kernels' scratch included; None if unknown."""
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step()
        return torch.cuda.max_memory_allocated() - before
    gc.collect()
    try:
        (libc := ctypes.CDLL(None)).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    except (AttributeError, OSError):  # not Linux with glibc
        return None
    before, no_huge_pages = _high_water(), 41  # one would count 2 MB for a byte that is touched
    libc.prctl(no_huge_pages, 1, 0, 0, 0)
    try:
        step()
    finally:
        libc.prctl(no_huge_pages, 0, 0, 0, 0)
    return _high_water() - before


def _high_water() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def roof_steps(
    moved: int, device: str, dtype: torch.dtype
) -> tuple[dict[str, Step], Callable[[Mapping[str, float], float], float]]:
    """A large matrix product and a copy of `moved` bytes in all, to be timed with the contenders.

    The function that comes with them turns their times into the least time for some multiply-adds.
    """
    side = 4096 if device == "cuda" else 768
    a, b, c = (torch.randn(side, side, device=device).to(dtype) for _ in range(3))
    source, target = (torch.ones(moved // 8 + 1, device=device) for _ in range(2))
    steps: dict[str, Step] = {
        "product roof": lambda: torch.mm(a, b, out=c),
        "copy roof": lambda: torch.neg(source, out=target),
    }

    def least(times: Mapping[str, float], multiply_adds: float) -> float:
        return max(times["product roof"] * multiply_adds / side**3, times["copy roof"])

    return steps, least

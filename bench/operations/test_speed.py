"""pytest-benchmark cases: fastrec and each rival, on every shape, with peak memory.

bench/conftest.py supplies the cases. pytest-benchmark times one contender after another, so on a
noisy machine take ratios from `fastrec bench`, where they take turns.
"""

import pytest
import torch

from fastrec.bench.compare import OURS, Trial, contenders
from fastrec.bench.timing import peak_bytes


@pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
def test_speed(benchmark, case, contender, backward, device):
    trial = Trial(case, device)
    step = trial.step(contenders(case, True, device)[contender], backward)
    peak = peak_bytes(step, device)
    benchmark.group = f"{case}, {'forward and backward' if backward else 'forward'}"
    benchmark.name = contender if peak is None else f"{contender} (peak {peak / 1e6:.0f} MB)"
    benchmark.params = {
        "operation": case.op,
        **case.shape,
        **case.choices,
        "contender": contender,
        "backward": backward,
    }
    benchmark.extra_info["peak_bytes"] = peak
    if contender == OURS:
        benchmark.extra_info["backend"] = trial.backend

    def step_and_wait():
        step()
        torch.cuda.synchronize()

    benchmark(step_and_wait if device == "cuda" else step)

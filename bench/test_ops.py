"""pytest-benchmark cases: fastrec, the usual code and every other plain formula, with peak memory.

pytest-benchmark times one contender after another. On a noisy machine, take ratios from report.py,
where they take turns.
"""

import pytest
import torch

from fastrec.bench.cases import HEADLINE, NEIGHBOURS
from fastrec.bench.compare import Trial, contenders
from fastrec.bench.timing import peak_bytes

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CASES = [
    pytest.param(case, name, id=f"{case}-{name}")
    for case in (*HEADLINE, *NEIGHBOURS)
    for name in contenders(case, case in HEADLINE, DEVICE)
]


@pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
@pytest.mark.parametrize(("case", "name"), CASES)
def test_speed(benchmark, case, name, backward):
    step = Trial(case, DEVICE).step(contenders(case, True, DEVICE)[name], backward)
    benchmark.group = f"{case}, forward{' and backward' if backward else ''}"
    benchmark.name = name
    benchmark.extra_info["peak_bytes"] = peak = peak_bytes(step, DEVICE)
    if peak is not None:
        benchmark.name += f" (peak {peak / 1e6:.0f} MB)"
    benchmark(step if DEVICE == "cpu" else lambda: (step(), torch.cuda.synchronize()))

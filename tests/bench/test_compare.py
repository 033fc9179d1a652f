import pytest
import torch

from fastrec.bench.cases import WORKLOADS, Case
from fastrec.bench.compare import Trial, contenders
from fastrec.bench.timing import peak_bytes
from tests.compare import assert_close


@pytest.mark.parametrize("op", WORKLOADS)
def test_every_baseline_computes_the_same_function(op):
    case = Case(op, tuple(range(9, 3, -1))[: len(WORKLOADS[op].axes)], trained_table=True)
    trial = Trial(case, dtype=torch.float64)
    ours, *others = contenders(case, with_compile=False).values()
    for formula in others:
        assert_close(trial.run(formula, backward=True), trial.run(ours, backward=True))


def test_nothing_is_timed_that_disagrees():
    with pytest.raises(ArithmeticError, match="disagree"):
        Trial(Case("fm", (8, 3, 4))).step(lambda f: f.sum((1, 2)), backward=False)


def test_peak_memory_sees_a_temporary():
    peak = peak_bytes(lambda: torch.ones(10_000_000).sum())
    if peak is None:
        pytest.skip("peak memory cannot be read here")
    assert 38e6 < peak < 46e6

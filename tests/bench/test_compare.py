"""The workloads' rivals compute what fastrec does, and are measured only if they do."""

import pytest
import torch

import fastrec
from fastrec.bench.cases import BENCHMARKS, Case
from fastrec.bench.compare import Trial, contenders
from fastrec.bench.timing import peak_bytes
from fastrec.bench.workloads import WORKLOADS
from tests.compare import assert_close


def small_case(op):
    """Makes a case whose sizes all differ, with the last value of each choice."""
    sizes = tuple(9 - index for index in range(len(WORKLOADS[op].axes)))
    chosen = tuple((name, choice.values[-1]) for name, choice in BENCHMARKS[op].choices.items())
    return Case(op, sizes, chosen)


@pytest.mark.parametrize("op", BENCHMARKS)
def test_every_rival_computes_the_same_function(op):
    case = small_case(op)
    trial = Trial(case, dtype=torch.float64)
    ours, *rivals = contenders(case, with_compile=False, device="cuda").values()
    assert rivals
    for formula in rivals:
        assert_close(trial.run(formula, backward=True), trial.run(ours, backward=True))


def test_text_rivals_agree_where_words_repeat():
    case = Case("text_cnn", (9, 8, 7, 6, 5), (("table", "trained"),))
    trial = Trial(case, dtype=torch.float64)
    assert len(trial.inputs[0].unique()) < trial.inputs[0].numel()
    ours, *rivals = contenders(case, with_compile=False, device="cuda").values()
    for formula in rivals:
        assert_close(trial.run(formula, backward=True), trial.run(ours, backward=True))


def test_nothing_is_timed_that_disagrees():
    with pytest.raises(ArithmeticError, match="disagree"):
        Trial(Case("fm", (8, 3, 4))).step(lambda f: f.sum((1, 2)), backward=False)


def test_a_case_always_has_the_same_inputs_and_leaves_the_generator_alone():
    state = torch.get_rng_state()
    first = small_case("lookup").make_inputs("cpu", torch.float32)
    assert torch.equal(torch.get_rng_state(), state)
    torch.manual_seed(1)
    assert all(map(torch.equal, first, small_case("lookup").make_inputs("cpu", torch.float32)))


@pytest.mark.parametrize("name", [name for name in fastrec.backends() if name != "triton"])
def test_a_trial_names_its_back_end(name):
    with fastrec.use_backend(name):
        assert Trial(small_case("fm")).backend == name


def test_peak_memory_sees_a_temporary():
    peak = peak_bytes(lambda: torch.ones(10_000_000).sum())
    if peak is None:
        pytest.skip("peak memory cannot be read here")
    assert 38e6 < peak < 46e6

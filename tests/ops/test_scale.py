"""Memory in use, and sizes past 32 bits."""

import pytest
import torch

from fastrec import ops
from fastrec.bench.cases import HEADLINE
from fastrec.bench.compare import Trial
from fastrec.bench.timing import peak_bytes
from tests.compare import error, evaluate
from tests.ops.entries import every_entry

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif("not torch.cuda.is_available()"))]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", HEADLINE, ids=str)
def test_scratch_stays_within_the_size_of_the_data(case, device):
    trial = Trial(case, device)
    if trial.backend == "reference":
        pytest.skip("a formula makes temporaries")
    peak = peak_bytes(trial.step(case.workload.function, backward=True), device)
    if peak is None:
        pytest.skip("peak memory cannot be read here")
    data = sum(x.nbytes for x in (*trial.inputs, trial.grad))
    assert peak < 2 * data  # the result and gradients, and as much again


@every_entry
def test_offsets_past_32_bits(entry, kernel):
    """Puts the rows 2³⁰ values apart. On the CPU, pages that are never touched cost nothing."""
    first, *rest = entry.make((4, *entry.small[1:]), torch.float16, kernel.device)
    first = first if first.is_floating_point() else first.int()
    storage = torch.empty(4, 2**30, dtype=first.dtype, device=kernel.device)
    spread = storage[:, : first[0].numel()].view_as(first).copy_(first.detach())
    grad, expected = evaluate(entry, [first, *rest])
    _, values = evaluate(entry, [spread.requires_grad_(first.requires_grad), *rest], grad)
    assert all(map(torch.equal, values, expected))


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("op", "row", "parameter"),
    [
        ("fm", (16, 16), None),
        ("fm_dense", (256,), (256, 2)),
        ("ipnn", (16, 16), (2, 16)),
        ("ipnn", (2, 2), (256, 2)),
        ("opnn", (2, 2), (256, 2, 2)),
    ],
)
def test_more_than_two_billion_elements(op, row, parameter, device):
    """The batch repeats, so its last rows must come out as its first do."""
    function, period = getattr(ops, op), 1001
    copies = 2**31 // (256 * period) + 2
    like = {"dtype": torch.bfloat16, "device": device}
    rest = [torch.randn(parameter, **like, requires_grad=True)] if parameter else []
    short = torch.randn(period, *row, **like)
    grad, expected = evaluate(function, [short.requires_grad_(), *rest])
    long, long_grad = (torch.cat([x.detach()] * copies) for x in (short, grad))
    _, values = evaluate(function, [long.requires_grad_(), *rest], long_grad)
    for value, truth in zip(values[:2], expected, strict=False):
        assert error(value[-period:], truth) < 2**-8
    for value, truth in zip(values[2:], expected[2:], strict=True):
        assert error(value, truth.double() * copies) < 2**-7

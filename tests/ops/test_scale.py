"""Memory in use, and sizes past 32 bits."""

import fcntl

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


@pytest.fixture
def huge_storage(kernel, tmp_path_factory):
    """Gives an empty storage that may grow to gigabytes. On a GPU, one worker has it at a time."""
    storage = torch.UntypedStorage(0, device=kernel.device)
    if kernel.device == "cpu":  # Pages that are never touched cost nothing.
        yield storage
        return
    with open(tmp_path_factory.getbasetemp().parent / "gpu-memory.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield storage
        storage.resize_(0)  # The traceback of a failure would keep the memory.
        torch.cuda.empty_cache()


@every_entry
def test_offsets_past_32_bits(entry, kernel, huge_storage):
    """The rows' stride fits in 32 bits, but the offset of the fourth row does not."""
    first, *rest = entry.make((4, *entry.small[1:]), torch.float16, kernel.device)
    first = first if first.is_floating_point() else first.int()
    stride, length = 3 * 2**28, first[0].numel()
    size = (3 * stride + length) * first.element_size()
    if first.is_cuda and size > torch.cuda.mem_get_info()[0]:
        pytest.skip(f"the GPU does not have {size / 2**30:.1f} GiB free")
    huge_storage.resize_(size)
    rows = first.new_empty(0).set_(huge_storage, 0, (4, length), (stride, 1))
    spread = rows.view_as(first).copy_(first.detach())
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

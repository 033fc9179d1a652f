"""A newly compiled kernel proves itself, and the formula takes over from one that cannot."""

import contextlib
import importlib
import threading
import warnings
from functools import partial
from unittest import mock

import pytest
import torch

from fastrec import ops, optim
from fastrec.backend.threads import THREAD_NAME
from fastrec.ops._core import self_check, trial
from fastrec.ops._core.self_check import SelfCheck
from fastrec.ops.update_rows import _CHECKED
from tests.compare import assert_close, assert_matches, evaluate, in_float64
from tests.conftest import running_on
from tests.ops.entries import GPU_ENTRIES

triton = pytest.importorskip("triton")
tl = pytest.importorskip("triton.language")
launcher = importlib.import_module("fastrec.ops._triton.launcher")
DeviceFields = importlib.import_module("fastrec.ops._triton.embedding").DeviceFields

GAVE_UP = "fastrec uses the plain PyTorch formula for"
ONE_OF_EACH = list({entry.op: entry for entry in GPU_ENTRIES}.values())


@pytest.fixture(params=["triton", "cuda"])
def kernel(request, monkeypatch):
    """A GPU or the interpreter, on which every kernel counts as newly compiled."""
    monkeypatch.setattr(self_check, "_proven_builds", set())
    monkeypatch.setattr(_CHECKED, "_proven", set())
    if request.param == "triton":
        interpret = launcher._interpret

        def as_if_compiled(function, programs, args, constants):
            interpret(function, programs, args, constants)
            types = [getattr(x, "dtype", type(x)) for x in args]
            aligned = [x.data_ptr() % 16 == 0 for x in args if isinstance(x, torch.Tensor)]
            self_check.note_launch((function, str(types), str(aligned), str(constants)))

        monkeypatch.setattr(launcher, "_interpret", as_if_compiled)
        monkeypatch.setattr(
            "fastrec.ops.update_rows.self_check.builds_are_compiled", lambda _: True
        )
        monkeypatch.setattr(trial, "MAX_ROWS", 5)  # The interpreter is slow.
    with running_on(request.param) as chosen:
        yield chosen


@pytest.fixture
def trials():
    with mock.patch.object(SelfCheck, "passes", autospec=True, side_effect=SelfCheck.passes) as spy:
        yield spy


@triton.jit
def wrong_fm_kernel(
    f, out, batch, F_STRIDES: tl.constexpr, N: tl.constexpr, M: tl.constexpr, REDUCE: tl.constexpr,
    BLOCK_B: tl.constexpr, BLOCK_M: tl.constexpr, UNROLL: tl.constexpr,
):  # fmt: skip
    """Forgets the last field."""
    b, m = tl.program_id(0) * BLOCK_B + tl.arange(0, BLOCK_B), tl.arange(0, BLOCK_M)[None, :]
    acc, prefix_sum = (
        tl.zeros((BLOCK_B, BLOCK_M), tl.float32),
        tl.zeros((BLOCK_B, BLOCK_M), tl.float32),
    )
    for i in range(N - 1):
        field = tl.load(f + (b[:, None] * N + i) * M + m, (b < batch)[:, None] & (m < M), other=0.0)
        acc += field * prefix_sum
        prefix_sum += field
    tl.store(out + b, tl.sum(acc, 1), b < batch)


def launchers_of(op):
    return importlib.import_module(f"fastrec.ops.{op}.gpu")


def caught(function):
    """Calls the function three times, and returns the messages of all its warnings."""
    with warnings.catch_warnings(record=True) as found:
        warnings.simplefilter("always")
        for _ in range(3):
            function()
    return [str(x.message) for x in found if GAVE_UP in str(x.message)]


def test_a_wrong_kernel_is_reported_once_and_never_gives_its_result(kernel, monkeypatch):
    monkeypatch.setattr(launchers_of("fm"), "fm_forward_kernel", wrong_fm_kernel)
    [entry] = [x for x in GPU_ENTRIES if str(x) == "fm"]
    inputs = entry.make((9, 4, 3), device=kernel.device)
    [message] = caught(lambda: assert_matches(entry, entry.reference, inputs))
    for fact in ("for fm on", "the result is off by", "[9, 4, 3]", f"Triton {triton.__version__}"):
        assert fact in message


def spoiling(module, name):
    """Makes a launcher write results that are a hundredth too large, as a bad compiler might."""
    right = getattr(module, name)

    def wrong(*args, **named):
        tensors = [x for x in args if isinstance(x, torch.Tensor) and x.is_floating_point()]
        before = [x.clone() for x in tensors]
        route = right(*args, **named)
        for x, old in zip(tensors, before, strict=True):
            if not torch.equal(x.nan_to_num(), old.nan_to_num()):
                x.mul_(1.01)
        return route

    return mock.patch.object(module, name, wrong)


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("launcher_name", ["forward", "backward"])
@pytest.mark.parametrize("entry", ONE_OF_EACH, ids=str)
def test_the_formula_takes_over_from_any_wrong_launcher(entry, launcher_name, compiled, kernel):
    inputs, function = entry.make(device=kernel.device), entry
    if compiled:
        torch.compiler.reset()
        function = torch.compile(lambda *x: entry(*x), fullgraph=True, backend="aot_eager")
    with spoiling(launchers_of(entry.op), launcher_name):
        [message] = caught(lambda: assert_matches(function, entry.reference, inputs))
    assert ("the gradient of" in message) == (launcher_name == "backward")


@pytest.mark.parametrize("entry", [x for x in GPU_ENTRIES if "lookup" in x.op], ids=str)
def test_the_formula_takes_over_a_sparse_gradient(entry, kernel):
    def check():
        grad, found = evaluate(partial(entry, sparse=True), inputs)
        assert all(x.is_sparse for x in found[1:])
        assert_close([x.to_dense() for x in found], in_float64(entry.reference, inputs, grad))

    inputs = entry.make(device=kernel.device)
    with spoiling(launchers_of(entry.op), "backward"):
        assert len(caught(check)) == 1


def test_a_wrong_argmax_on_the_callers_route_is_found(kernel, monkeypatch):
    module = launchers_of("text_cnn")
    right = module.forward

    def wrong(*args, **named):
        route, argmax = right(*args, **named), args[-2]
        if route.method != "projected":  # which a trial's small table would take by itself
            argmax.clamp_(max=0)
        return route

    monkeypatch.setattr(module, "forward", wrong)
    entry = next(x for x in GPU_ENTRIES if x.op == "text_cnn")
    inputs = entry.make((2, 9, 500, 3, 4, 2), device=kernel.device)
    [message] = caught(lambda: assert_matches(entry, entry.reference, inputs))
    assert "argmax is off" in message


def test_a_kernel_whose_output_breaks_the_trial_gives_way_to_the_formula(kernel, monkeypatch):
    entry = next(x for x in GPU_ENTRIES if x.op == "lookup")
    monkeypatch.setattr(DeviceFields, "redirect_empty_slots", lambda _, rows: rows.fill_(10**9))
    inputs = entry.make(device=kernel.device)
    [message] = caught(lambda: assert_matches(entry, entry.reference, inputs))
    assert "its trial failed" in message


def test_a_trial_without_memory_is_left_to_the_next_call(kernel, trials):
    f = torch.ones(4, 3, 2, device=kernel.device)
    with mock.patch.object(trial, "laid_out_like", side_effect=torch.OutOfMemoryError):
        assert (ops.fm(f) == 6).all()
    for _ in range(2):
        ops.fm(f)
    assert trials.call_count == 2


def test_a_small_transposed_table_raises_no_false_alarm(kernel, trials):
    table = torch.ones(5, 3, device=kernel.device).T
    table.grad = torch.ones_like(table).to_sparse(1)
    optim.SGD([table], lr=1).step()
    assert trials.call_count == 1
    assert not table.any()


def test_a_kernel_that_does_not_build_gives_way_to_the_formula(kernel, monkeypatch):
    broken = mock.MagicMock(__name__="fm_forward_kernel")
    broken.__getitem__.return_value.side_effect = OSError("line 1\nptxas has crashed")
    monkeypatch.setattr(launchers_of("fm"), "fm_forward_kernel", broken)
    monkeypatch.setattr(launcher, "INTERPRETED", False)
    f = torch.ones(2, 3, 4, device=kernel.device)
    [message] = caught(lambda: assert_close([ops.fm(f)], [torch.full((2,), 12)]))
    assert "could not build or start fm_forward_kernel (OSError: ptxas has crashed)" in message
    assert broken.__getitem__.call_count == 1


def as_slice(x):
    """Returns the values as later columns of a wider tensor: unaligned, with gaps between rows."""
    wider = x.new_zeros(*x.shape[:-1], x.shape[-1] + 1)
    return wider[..., 1:].copy_(x.detach()).requires_grad_(x.requires_grad)


@pytest.mark.parametrize("layout", ["dense", "slice", "one row of a slice"])
@pytest.mark.parametrize("entry", GPU_ENTRIES, ids=str)
def test_a_trial_runs_the_callers_builds_and_only_once(entry, layout, kernel, trials):
    if layout != "dense" and entry not in ONE_OF_EACH:
        pytest.skip("the variants of an operation treat strides alike")
    launched = {True: set(), False: set()}  # by whether the launch was a trial's

    def note(build):
        in_trial = threading.current_thread().name == THREAD_NAME
        launched[in_trial].add(build)
        note_launch(build)

    note_launch = self_check.note_launch
    inputs = entry.make(entry.large[0] if kernel.name == "cuda" else None, device=kernel.device)
    if layout != "dense":
        inputs[0] = as_slice(inputs[0] if layout == "slice" else inputs[0][:1])
    state = torch.get_rng_state()
    with (
        mock.patch.object(self_check, "note_launch", note),
        mock.patch.object(launcher, "note_launch", note),
    ):
        grad = torch.ones_like(entry(*inputs))
        evaluate(entry, inputs, grad)
    assert torch.equal(torch.get_rng_state(), state)
    assert launched[False]
    assert launched[False] <= launched[True]
    trials.reset_mock()
    evaluate(entry, inputs, grad)
    trials.assert_not_called()


def test_a_trial_takes_no_notice_of_the_callers_values_or_modes(kernel, trials):
    f = torch.full((4, 3, 2), torch.nan, device=kernel.device)
    with torch.inference_mode(), torch.autocast(kernel.device, torch.float16), torch.device("meta"):
        assert ops.pair_inner(f).isnan().all()
    assert trials.call_count == 1


def test_a_trial_waits_until_a_capture_has_ended(kernel, trials):
    f = torch.ones(4, 3, 2, device=kernel.device)
    with mock.patch.object(self_check, "capturing_cuda_graph", return_value=True):
        ops.fm(f)
    trials.assert_not_called()
    ops.fm(f)
    assert trials.call_count == 1


@pytest.mark.parametrize("wrong", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        optim.Adagrad,
        partial(optim.Adam, amsgrad=True),
        partial(optim.RMSprop, centered=True, momentum=0.9),
        partial(optim.AdamW, all_rows=True),
    ],
    ids=["adagrad", "amsgrad", "rmsprop", "all rows"],
)
def test_a_wrong_row_update_never_touches_the_weights(make, wrong, kernel, trials):
    def train(table):
        optimizer = make([table], lr=0.1)

        def step():
            table.grad = grad.to(table)
            optimizer.step()
            optim.clip_grad_norm_([table], 1e9)

        return caught(step)

    grad = torch.randn(6, 3).to_sparse(1)
    expected = torch.randn(6, 3, dtype=torch.float64)
    table = expected.to(kernel.device, torch.float32)
    train(expected)
    module = launchers_of("update_rows")
    with spoiling(module, "update_rows") if wrong else contextlib.nullcontext():
        assert len(train(table)) == wrong
    assert_close([table], [expected])
    assert trials.call_count == (1 if wrong else 2)

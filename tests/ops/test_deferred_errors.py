"""An id out of range on a GPU: it is reported later, to its own thread, and reaches no weight."""

import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch

from fastrec import models, ops, optim
from tests.conftest import running_on

BAD_ID = "field 1 has 4 ids, got 4"


@pytest.fixture(params=["triton", "cuda"])
def device(request):
    with running_on(request.param) as chosen:
        yield chosen.device


def click_model(kind):
    def make(device):
        options = {"hidden": [4], "batch_norm": True} if kind is models.PNN else {}
        ids = torch.tensor([[0, 1], [2, 4], [1, 3]], device=device)
        return kind([3, 4], 2, **options, device=device), (ids,)

    return make


def review_model(device):
    tokens = torch.tensor([[0, 1, 2], [2, 7, 1], [1, 3, 3]], device=device)
    return models.DeepCoNN(torch.randn(5, 4), device=device), (tokens, tokens % 5)


every_model = pytest.mark.parametrize(
    "make",
    [*map(click_model, (models.PNN, models.FM, models.FFM)), review_model],
    ids=["pnn", "fm", "ffm", "deepconn"],
)


@every_model
@pytest.mark.parametrize("how", ["eager", "frozen table", "compiled"])
def test_no_optimizer_steps_on_a_batch_with_a_bad_id(make, how, device):
    model, inputs = make(device)
    if how == "frozen table":
        next(x for x in model.parameters() if x.dim() == 2).requires_grad_(False)
    torch.compiler.reset()
    call = torch.compile(model, backend="aot_eager") if how == "compiled" else model
    before = [x.clone() for x in model.parameters()]

    def step():
        call(*inputs).sum().backward()
        torch.optim.SGD(model.parameters(), 0.1).step()

    with pytest.raises(IndexError, match=r"got (the token 7|4)"):
        step()
    assert all(map(torch.equal, model.parameters(), before))
    # Neither batch norm nor an update by hand, or in a CUDA graph, would have met a NaN.
    gradients = [x.grad for x in model.parameters() if x.grad is not None]
    assert all(x.isfinite().all() for x in (*model.buffers(), *gradients))


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("op", ["lookup", "lookup_fm", "lookup_ffm", "text_cnn"])
def test_without_gradients_a_bad_id_makes_its_row_alone_nan(op, compiled, device):
    ids, table = (
        torch.tensor([[0, 1], [2, 9], [1, 3]], device=device),
        torch.ones(7, 2, device=device),
    )
    third = torch.ones(3, 2, 1, device=device) if op == "text_cnn" else (3, 4)
    torch.compiler.reset()
    function = getattr(ops, op)
    with torch.no_grad():
        out = (torch.compile(function, backend="aot_eager") if compiled else function)(
            ids, table, third
        )
    assert out.reshape(3, -1).isnan().any(1).tolist() == [False, True, False]
    with pytest.raises(IndexError, match="9"):
        ops.raise_deferred_errors()
    ops.raise_deferred_errors()


def look_up(second_id, device):
    out = ops.lookup(
        torch.tensor([[0, second_id]], device=device), torch.ones(7, 2, device=device), (3, 4)
    )
    return out.cpu()


@pytest.mark.parametrize("by_keyword", [False, True])
def test_a_bad_id_inside_a_closure_stops_that_step(by_keyword, device):
    look_up(3, device)
    model, inputs = click_model(models.FM)(device)
    before, step = model.bias.clone(), torch.optim.SGD(model.parameters(), 0.1).step

    def closure():
        model(*inputs).sum().backward()

    with pytest.raises(IndexError, match=BAD_ID):
        step(closure=closure) if by_keyword else step(closure)
    assert torch.equal(model.bias, before)


def test_a_forked_child_takes_no_notice_of_its_parents_look_ups(device):
    look_up(4, device)
    child = multiprocessing.get_context("fork").Process(target=ops.raise_deferred_errors)
    child.start()
    child.join()
    assert child.exitcode == 0
    with pytest.raises(IndexError, match=BAD_ID):
        ops.raise_deferred_errors()


def test_the_error_goes_to_the_thread_that_caused_it(device):
    with ThreadPoolExecutor(1) as other:
        other.submit(look_up, 4, device).result()
        look_up(3, device)
        ops.raise_deferred_errors()
        with pytest.raises(IndexError, match=BAD_ID):
            other.submit(look_up, 3, device).result()


def test_the_error_of_an_ended_thread_is_a_warning_to_its_successor(device, monkeypatch):
    def run_thread(second_id):
        with ThreadPoolExecutor(1) as thread:
            thread.submit(look_up, second_id, device).result()

    look_up(3, device)
    same_identifier = SimpleNamespace(get_ident=lambda: -1)
    monkeypatch.setattr("fastrec.ops._core.deferred_error.threading", same_identifier)
    run_thread(4)
    with pytest.warns(UserWarning, match=f"in a thread that has ended, {BAD_ID}"):
        run_thread(3)


def test_a_bad_id_in_the_last_call_of_a_script_is_reported(device, pytestconfig):
    script = (
        "import torch, fastrec\n"
        f"torch.set_default_device({device!r})\n"
        "fastrec.ops.lookup(torch.tensor([[0, 4]]), torch.ones(7, 2), (3, 4))\n"
    )
    environment = os.environ | ({"FASTREC_BACKEND": "triton"} if device == "cpu" else {})
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=pytestconfig.rootpath, env=environment, capture_output=True, text=True,
    )  # fmt: skip
    assert f"IndexError: {BAD_ID}" in done.stderr


@pytest.mark.parametrize("bad", [3, -1, 2**32 + 1])
def test_a_row_out_of_range_is_reported_and_nothing_is_updated(bad, device):
    table = torch.ones(3, 2, device=device)
    rows = torch.tensor([[0] * 70 + [bad, 2]], device=device)
    table.grad = torch.sparse_coo_tensor(
        rows, table.new_ones(72, 2), (3, 2), check_invariants=False
    )
    optim.SGD([table], lr=1).step()
    with pytest.raises(IndexError, match=f"has 3 ids, got {bad}"):
        ops.raise_deferred_errors()
    assert (table == 1).all()

"""The optimizers against torch's, and with the rest of a training loop."""

import contextlib
import copy
import io
from unittest import mock

import pytest
import torch

import fastrec
from fastrec import optim
from fastrec.models import FM, DeepFM
from fastrec.ops.update_rows import sorting
from tests.compare import assert_close, error
from tests.conftest import without_self_check

SETTINGS = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.9, "nesterov": True, "maximize": True}),
    ("Adagrad", {}),
    ("Adagrad", {"lr_decay": 0.2, "weight_decay": 0.1, "initial_accumulator_value": 0.5}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.8, "momentum": 0.5, "centered": True, "weight_decay": 0.1}),
    # Dense Adam adds eps after its bias correction and SparseAdam before, so here it is tiny.
    ("Adam", {"eps": 1e-14, "betas": (0.8, 0.7), "amsgrad": True, "weight_decay": 0.1}),
    ("Adam", {"eps": 1e-14, "weight_decay": 0.3, "decoupled_weight_decay": True}),
]
pytestmark = pytest.mark.usefixtures("poisoned_buffers")
every_setting = pytest.mark.parametrize(("name", "options"), SETTINGS, ids=str)
every_kind = pytest.mark.parametrize("name", ["SGD", "Adagrad", "RMSprop", "Adam"])


def sparse(rows, values, like):
    return torch.sparse_coo_tensor(
        rows.view(1, -1), values, like.shape, device=like.device, check_invariants=True
    )


@every_setting
def test_touched_rows_move_as_dense_ones_and_the_others_stay(backend, name, options):
    table = torch.randn(11, 5, device=backend.device, requires_grad=True)
    touched, start = torch.tensor([0, 3, 4, 10]), table.detach().clone()
    dense = table.detach()[touched].cpu().double().requires_grad_()
    ours = getattr(optim, name)([table], 0.1, **options)
    theirs = getattr(torch.optim, name)([dense], 0.1, **options)
    for places in ([0, 1, 2, 3], [3, 1, 1, 0, 2, 1], [0, 0, 1, 2, 3, 3], [0, 1, 2, 3]):
        places, values = torch.tensor(places), torch.randn(len(places), 5)
        table.grad = sparse(touched[places], values, table)
        dense.grad = torch.zeros_like(dense).index_add(0, places, values.double())
        ours.step(), theirs.step()
    assert_close([table[touched]], [dense])
    others = torch.ones(11, dtype=torch.bool).index_fill(0, touched, False)
    assert torch.equal(table[others], start[others])
    assert set(ours.state[table]) == set(theirs.state[dense])
    for key, state in ours.state[table].items():
        assert_close([state if key == "step" else state[touched]], [theirs.state[dense][key]], key)


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
@pytest.mark.parametrize("dim", [1, 10, 70])
@pytest.mark.parametrize(
    ("name", "peer"), [("Adam", "SparseAdam"), ("Adagrad", "Adagrad"), ("SGD", "SGD")]
)
def test_sparse_steps_match_torchs_own(backend, name, peer, dim):
    count = 150 if backend.name == "triton" else 9000
    table = torch.randn(3 * count, dim, device=backend.device, requires_grad=True)
    exact = table.detach().cpu().double().requires_grad_()
    ours, theirs = getattr(optim, name)([table], 0.1), getattr(torch.optim, peer)([exact], 0.1)
    for _ in range(3):
        rows = torch.randint(len(table), (count,)).where(torch.rand(count) < 0.3, 7)
        values = torch.randn(count, dim)
        table.grad, exact.grad = sparse(rows, values, table), sparse(rows, values.double(), exact)
        ours.step(), theirs.step()
    assert_close([table], [exact])


@every_setting
def test_dense_parameters_go_through_torchs_code(name, options):
    ours, theirs = (torch.ones(7, 3, requires_grad=True) for _ in range(2))
    pair = [
        getattr(x, name)([p], 0.1, **options) for x, p in [(optim, ours), (torch.optim, theirs)]
    ]
    for _ in range(3):
        theirs.grad = torch.randn(7, 3)
        ours.grad = torch.zeros(7, 3)
        ours.grad.data = theirs.grad.T.contiguous().T
        for optimizer in pair:
            optimizer.step()
    assert_close([ours], [theirs])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64], ids=str)
@pytest.mark.parametrize("layout", ["transposed", "vector", "three axes", "every axis sparse"])
def test_any_dtype_and_layout(backend, layout, dtype):
    shape = {"vector": (9,), "three axes": (9, 2, 3)}.get(layout, (9, 6))
    table = torch.randn(shape).to(backend.device, dtype)
    table = table.T.contiguous().T if layout == "transposed" else table
    grad = torch.randn_like(table).index_fill(0, torch.tensor([2, 5], device=backend.device), 0)
    expected = table.double() - 0.5 * grad.double().sign()
    table.requires_grad_().grad = grad.to_sparse(2 if layout == "every axis sparse" else 1)
    optim.Adam([table], 0.5).step()
    assert error(table, expected) < max(torch.finfo(dtype).eps, 1e-4)


def model_and_loss(device="cpu", sparse=True):
    torch.manual_seed(0)
    model = DeepFM([5, 9, 40], 4, [8], sparse=sparse).to(device)
    # Every target is above the model's outputs. Residuals of both signs would cancel in the bias's
    # gradient, and an adaptive optimizer would magnify the rounding error that is left.
    ids, targets = torch.randint(5, (8, 3)).to(device), 2 + torch.rand(8).to(device)
    return model, lambda rows=slice(None): (model(ids[rows]) - targets[rows]).square().sum()


def trained(name, step, device="cpu", **options):
    model, loss = model_and_loss(device)
    optimizer = getattr(optim, name)(model.parameters(), 0.01, **options)
    for _ in range(3):
        optimizer.zero_grad()
        step(optimizer, loss)
    return list(model.parameters())


def plain_step(optimizer, loss):
    loss().backward()
    optimizer.step()


@every_kind
def test_accumulation_closures_and_compiling_change_nothing(name, kernel, no_formula):
    if kernel.name == "triton":
        pytest.skip("nothing here depends on the kernels, and the interpreter is slow")

    def accumulated(optimizer, loss):
        loss(slice(3)).backward()
        plain_step(optimizer, lambda: loss(slice(3, None)))

    def closure(optimizer, loss):
        assert optimizer.step(lambda: loss().backward() or 7) == 7

    def compiled(optimizer, loss):
        loss().backward()
        torch.compile(optimizer.step, backend="eager")()

    torch.compiler.reset()
    expected = trained(name, plain_step, kernel.device)
    for step in (accumulated, closure, compiled):
        assert_close(trained(name, step, kernel.device), expected, step.__name__)


@pytest.mark.parametrize(
    ("name", "options"),
    [(name, {}) for name in ("SGD", "Adagrad", "RMSprop", "Adam")]
    + [(name, {"fused": True}) for name in ("SGD", "Adam")],
    ids=str,
)
def test_a_grad_scaler_changes_nothing(name, options, kernel, no_formula):
    """With `fused=True`, torch's optimizers tell the scaler that they unscale for themselves."""
    if kernel.name == "triton":
        pytest.skip("nothing here depends on the kernels, and the interpreter is slow")
    scaler = torch.amp.GradScaler(kernel.device)

    def scaled(optimizer, loss):
        for factor in (torch.inf, 1):  # the first step must be skipped
            optimizer.zero_grad(set_to_none=False)
            scaler.scale(loss() * factor).backward()
            scaler.step(optimizer), scaler.update()

    assert_close(*(trained(name, step, kernel.device, **options) for step in (scaled, plain_step)))


def test_the_row_update_runs_in_a_kernel(kernel, no_formula):
    table = torch.zeros(3, 2, device=kernel.device, requires_grad=True)
    table.grad = sparse(torch.tensor([2, 0, 2]), torch.ones(3, 2), table)
    optim.SGD([table], 1).step()
    assert table[:, 0].tolist() == [-1, 0, -2]


def test_clipping_and_the_row_update_keep_their_kernels_under_a_default_device(kernel, no_formula):
    table = torch.zeros(3, 1, device=kernel.device, requires_grad=True)
    table.grad = sparse(torch.tensor([2, 2]), torch.ones(2, 1), table)
    with torch.device(kernel.device), torch.device("meta"):
        assert optim.clip_grad_norm_(table, 10) == 2
        optim.SGD([table], 1).step()
        assert torch.empty(0).is_meta
    assert table[:, 0].tolist() == [0, 0, -2]


@pytest.mark.parametrize("is_sparse", [False, True])
def test_an_fms_two_tables_share_one_sort_of_each_batch(is_sparse, kernel):
    if kernel.compiled:
        pytest.skip("the C++ look-ups list their rows in order")

    def two_steps():
        torch.manual_seed(0)
        model = FM([5, 9], 4, sparse=is_sparse).to(kernel.device)
        optimizer = optim.SGD(model.parameters(), 0.1)
        for ids in torch.randint(5, (2, 6, 2)).to(kernel.device):
            optimizer.zero_grad()
            plain_step(optimizer, lambda ids=ids: model(ids).sum())
        return list(model.parameters())

    with without_self_check(), mock.patch.object(sorting, "_sort", wraps=sorting._sort) as sort:
        found = two_steps()
    assert sort.call_count == 2
    with fastrec.use_backend("reference"):
        assert_close(found, two_steps())


@every_kind
def test_a_scheduler_and_hooks_reach_sparse_and_dense_alike(name):
    getattr(torch.optim, name)([torch.ones(1)])  # wraps the base class's step in the hooks too
    model, loss = model_and_loss()
    optimizer, calls = getattr(optim, name)(model.parameters(), 0.01), []
    optimizer.register_step_post_hook(lambda *_: calls.append(1))
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, gamma=0)
    for moves in (True, False):
        before = copy.deepcopy(list(model.parameters()))
        plain_step(optimizer, loss)
        scheduler.step()
        assert {not torch.equal(a, b) for a, b in zip(before, model.parameters(), strict=True)} == {
            moves
        }
    assert len(calls) == 2


@every_setting
def test_a_saved_state_goes_on_with_the_same_bits(name, options):
    def reloading(optimizer, loss):
        torch.save(optimizer.state_dict(), file := io.BytesIO())
        fresh = type(optimizer)(optimizer.param_groups[0]["params"])
        fresh.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
        plain_step(fresh, loss)
        optimizer.load_state_dict(copy.deepcopy(fresh).state_dict())

    pair = (trained(name, step, **options) for step in (reloading, plain_step))
    assert all(map(torch.equal, *pair))


@pytest.mark.parametrize("how", [2.0, 1.0, torch.inf, "value"], ids=str)
def test_clipping_gives_what_torch_does_for_dense_gradients(how, kernel, no_formula):
    found = []
    for module, is_sparse in ((optim, True), (torch.nn.utils, False)):
        model, loss = model_and_loss(kernel.device, is_sparse)
        for rows in (slice(3), slice(3, None)):
            loss(rows).backward()
        if how == "value":
            module.clip_grad_value_(model.parameters(), 0.01)
        norm = module.clip_grad_norm_(model.parameters(), 0.5, 2 if how == "value" else how)
        found.append([norm, *(p.grad.to_dense() for p in model.parameters())])
    assert_close(*found)


def test_what_a_row_update_cannot_do_is_refused():
    table = torch.ones(3, 2, requires_grad=True)
    table.grad = torch.ones(3, 2).to_sparse(1)
    with pytest.raises(ValueError, match="differentiable=False"):
        optim.Adam([table], differentiable=True).step()
    optimizer = optim.Adagrad([table])
    optimizer.state[table]["sum"] = torch.zeros(2, 2)
    with pytest.raises(ValueError, match=r"state of shape \[2, 2\] on cpu for a parameter of"):
        optimizer.step()
    table.grad._indices()[0, 2] = 3
    with pytest.raises(IndexError, match="3 ids, got 3"):
        optim.SGD([table]).step()
    assert (table == 1).all()


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize(
    ("name", "options"),
    [("SGD", {}), ("Adam", {}), ("SGD", {"fused": True}), ("Adagrad", {"fused": True})],
    ids=str,
)
def test_a_step_between_forward_and_backward_is_noticed(name, options, is_sparse):
    model, loss = model_and_loss(sparse=is_sparse)
    loss().backward()
    stale = (model.embedding.weight**2).sum()
    getattr(optim, name)(model.parameters(), **options).step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        stale.backward()


@pytest.mark.parametrize(
    ("name", "options", "remedy"),
    [
        ("Adam", {}, "capturable=True"),
        ("Adagrad", {"lr_decay": 0.1}, "lr_decay"),
        ("Adagrad", {}, ""),
    ],
)
def test_a_step_count_that_a_cuda_graph_would_freeze_is_refused(name, options, remedy, monkeypatch):
    table = torch.ones(3, 2, requires_grad=True)
    table.grad = torch.ones(3, 2).to_sparse(1)
    monkeypatch.setattr("fastrec.optim._sparse.capturing_cuda_graph", lambda: True)
    with pytest.raises(RuntimeError, match=remedy) if remedy else contextlib.nullcontext():
        getattr(optim, name)([table], **options).step()
    assert (table == 1).all() == bool(remedy)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("all_rows", [False, True])
@every_kind
def test_a_whole_step_replays_as_a_cuda_graph(name, all_rows):
    options = {"capturable": True} if name in ("Adam", "RMSprop") else {}
    options |= {"all_rows": all_rows, "weight_decay": 0.1 * all_rows}
    model, loss = model_and_loss("cuda")
    optimizer = getattr(optim, name)(model.parameters(), 0.01, **options)
    (stream := torch.cuda.Stream()).wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        plain_step(optimizer, loss)
    torch.cuda.current_stream().wait_stream(stream)
    optimizer.zero_grad()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        plain_step(optimizer, loss)
    graph.replay(), graph.replay()
    assert_close(list(model.parameters()), trained(name, plain_step, "cuda", **options))

"""`FM.train_step` changes a model and its optimizer as the usual three calls do."""

import copy
from functools import partial
from unittest import mock

import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.optim.optimizer import register_optimizer_step_pre_hook

from fastrec import optim
from fastrec.backend import current
from fastrec.models import FFM, FM, DeepFM
from fastrec.train import train
from tests.compare import assert_close

# A large eps keeps the rounding error of a gradient near zero from becoming a whole step.
OPTIMIZERS = {
    "Adagrad": partial(optim.Adagrad, lr=0.05, eps=1e-2, lr_decay=0.1),
    "Adam": partial(optim.Adam, lr=0.01, eps=1e-2, weight_decay=0.01, amsgrad=True),
    "AdamW": partial(optim.AdamW, lr=0.01, eps=1e-2, maximize=True),
    "RMSprop": partial(optim.RMSprop, lr=0.01, eps=1e-2, momentum=0.5, centered=True),
    "SGD": partial(optim.SGD, lr=0.05, momentum=0.9, nesterov=True),
}
SIZES = [3, 50, 20000, 700, 1]  # so that some rows occur once in a batch, and others many times
both_models = pytest.mark.parametrize("kind", [FM, FFM])


@pytest.fixture
def cpp(backend):
    if not backend.compiled:
        pytest.skip("only C++ has this kernel")


def build(kind, dim=4, **options):
    model = kind(SIZES, dim, **{"sparse": True} | options)
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    return model


def draw_ids(rows, widths=(1, 1, 1, 1, 1)):
    columns = [
        torch.randint(-1 if width > 1 else 0, size, (rows, width))
        for size, width in zip(SIZES, widths, strict=True)
    ]
    return torch.cat(columns, 1)


def usual_step(model, optimizer, ids, targets, values=None, loss="log_loss", weights=1, offset=0):
    """Works in the model's dtype."""
    scores = model(ids, values) + offset
    targets = targets.to(scores.dtype)
    if loss == "mse":
        losses = (scores - targets).square()
    else:
        losses = binary_cross_entropy_with_logits(scores, targets, reduction="none")
    optimizer.zero_grad()
    (mean := (weights * losses).mean()).backward()
    optimizer.step()
    return mean


def tensors_of(optimizer):
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    states = [x for w in weights[1:] for _, x in sorted(optimizer.state[w].items())]
    return [x.to_dense() for x in (*weights, *states)]


def assert_follows_autograd(model, make_optimizer, batches, fused=True, **options):
    """Compares every loss, and at last every weight and state, with those of a float64 copy."""
    exact = copy.deepcopy(model).double()
    optimizer, exact_optimizer = (make_optimizer(x.parameters()) for x in (model, exact))
    for batch in batches:
        loss = model.train_step(optimizer, *batch, **options)
        assert_close([loss], [usual_step(exact, exact_optimizer, *batch, **options)])
        assert (model.embedding.weight.grad is None) == fused
    assert_close(tensors_of(optimizer), tensors_of(exact_optimizer))


def clicks(rows, steps=3):
    return [(draw_ids(rows), torch.rand(rows).round()) for _ in range(steps)]


@both_models
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_every_optimizer(kind, name):
    assert_follows_autograd(build(kind), OPTIMIZERS[name], clicks(300))


@both_models
@pytest.mark.parametrize(
    ("rows", "dim", "count"), [(1, 1, 1), (70, 10, 2), (9001, 3, 5), (99, 37, 3)]
)
def test_any_size_and_thread_count_twice_to_the_bit(cpp, threads, kind, rows, dim, count):
    threads(count)
    model, batches = build(kind, dim), clicks(rows, steps=2)
    again = copy.deepcopy(model)
    for each in (model, again):
        assert_follows_autograd(each, OPTIMIZERS["SGD"], batches)
    assert all(map(torch.equal, model.parameters(), again.parameters()))


@both_models
@pytest.mark.parametrize("mode", ["sum", "mean"])
@pytest.mark.parametrize("widths", [(1, 1, 1, 1, 1), (3, 1, 4, 2, 1)], ids=str)
def test_lists_values_row_weights_and_the_squared_error(cpp, kind, mode, widths):
    ids = draw_ids(200, widths).int().T.contiguous().T
    batch = ids, torch.randn(200), torch.randn(ids.shape)
    options = {"loss": "mse", "weights": torch.rand(200), "offset": 0.5}
    model = build(kind, 5, widths=widths, mode=mode)
    assert_follows_autograd(model, OPTIMIZERS["Adagrad"], [batch] * 2, **options)


def test_a_dominant_value_costs_no_digits():
    model = build(FM)
    model.linear.weight.detach().zero_()
    ids, values = draw_ids(1), torch.tensor([[1e-3, 1e3, 1e-3, 1e-3, 1e-3]])
    sgd = partial(optim.SGD, lr=1.0)
    exact, before = copy.deepcopy(model).double(), model.embedding.weight.detach().clone()
    model.train_step(sgd(model.parameters()), ids, torch.ones(1), values)
    usual_step(exact, sgd(exact.parameters()), ids, torch.ones(1), values)
    assert_close([model.embedding.weight - before], [exact.embedding.weight - before])


def with_step_hook(parameters):
    optimizer = OPTIMIZERS["SGD"](parameters := list(parameters))
    optimizer.register_step_pre_hook(lambda *_: optim.clip_grad_value_(parameters, 1e-3))
    return optimizer


@pytest.mark.parametrize(
    ("make_model", "make_optimizer"),
    [
        (partial(build, FM), partial(OPTIMIZERS["Adam"], all_rows=True)),
        (partial(build, FM), partial(torch.optim.SGD, lr=0.1)),
        (partial(build, FM), with_step_hook),
        (partial(build, FFM, sparse=False), OPTIMIZERS["Adam"]),
        (partial(build, FM, dtype=torch.float64), OPTIMIZERS["SGD"]),
        (partial(build, DeepFM, hidden=[4]), OPTIMIZERS["SGD"]),
    ],
)
def test_what_the_kernel_cannot_serve_goes_through_autograd(make_model, make_optimizer):
    assert_follows_autograd(make_model(), make_optimizer, clicks(40), fused=False)


def test_hooks_and_frozen_tables_are_respected():
    model, (batch,) = build(FM), clicks(40, steps=1)
    optimizer, before = OPTIMIZERS["SGD"](model.parameters()), copy.deepcopy(model)
    with model.embedding.weight.register_hook(lambda grad: 0 * grad):
        model.train_step(optimizer, *batch)
    model.embedding.requires_grad_(False)
    model.train_step(optimizer, *batch)
    assert torch.equal(model.embedding.weight, before.embedding.weight)
    assert not torch.equal(model.linear.weight, before.linear.weight)


@both_models
def test_a_refused_batch_changes_nothing(kind):
    model, ((ids, targets),) = build(kind), clicks(40, steps=1)
    optimizer = OPTIMIZERS["Adam"](model.parameters())
    model.train_step(optimizer, ids, targets)
    before, bad_ids = [x.clone() for x in tensors_of(optimizer)], ids.clone()
    bad_ids[39, 3] = 700
    with pytest.raises(IndexError, match="field 3 has 700 ids, got 700 in row 39"):
        model.train_step(optimizer, bad_ids, targets)
    with pytest.raises(ValueError, match=r"targets has shape \[40, 1\]; expected \[40\]"):
        model.train_step(optimizer, ids, targets[:, None])
    with pytest.raises(ValueError, match=r"weights has shape \[40, 1\]; expected \[40\]"):
        model.train_step(optimizer, ids, targets, loss="mse", weights=targets[:, None])
    with pytest.raises(ValueError, match=r"ids has shape \[40, 4\]"):
        model.train_step(optimizer, ids[:, 1:], targets)
    with pytest.raises(ValueError, match="loss is 'hinge'"):
        model.train_step(optimizer, ids, targets, loss="hinge")
    assert all(map(torch.equal, tensors_of(optimizer), before))


def test_the_trainer_takes_the_kernel(tmp_path):
    with mock.patch.object(current.kernels, "fm_step", wraps=current.kernels.fm_step) as step:
        train("fm", None, out=tmp_path / "model", epochs=1, all_rows=False)
    assert step.call_count > 1


def test_a_global_step_hook_sees_the_tables_gradients():
    model, seen = build(FM), []
    with register_optimizer_step_pre_hook(lambda *_: seen.append(model.embedding.weight.grad)):
        model.train_step(OPTIMIZERS["SGD"](model.parameters()), *clicks(9)[0])
    assert seen[0].is_sparse


def test_a_refused_first_batch_leaves_no_state():
    model = build(FM)
    optimizer = optim.SGD(model.parameters(), lr=0.1, momentum=0.9, dampening=0.5)
    with pytest.raises(IndexError):
        model.train_step(optimizer, -draw_ids(9) - 1, torch.ones(9))
    assert not any(optimizer.state.values())

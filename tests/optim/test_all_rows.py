"""`all_rows=True` against torch's optimizers on the same gradients made dense."""

import copy
import pickle

import pytest
import torch

from fastrec import ops, optim
from fastrec.models import DeepFM
from tests.compare import assert_close, error
from tests.optim.test_optimizers import sparse

# Adam's eps is large enough here that its place in the formula matters.
SETTINGS = [
    ("SGD", {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.9, "nesterov": True, "maximize": True}),
    ("Adagrad", {"lr_decay": 0.2, "weight_decay": 0.1, "initial_accumulator_value": 0.5}),
    ("RMSprop", {"alpha": 0.8, "momentum": 0.5, "centered": True, "weight_decay": 0.1, "eps": 0.1}),
    ("Adam", {"eps": 0.01, "weight_decay": 0.1}),
    ("Adam", {"eps": 0.01, "betas": (0.8, 0.7), "amsgrad": True, "maximize": True}),
    ("AdamW", {"eps": 0.01}),
]


def random_grad(table, count):
    """Returns a gradient whose rows repeat and are in no order."""
    values = torch.randn(count, *table.shape[1:]).to(table.dtype)
    return sparse(torch.randint(len(table), (count,)), values, table)


class Pair:
    """One of fastrec's optimizers on a table, and torch's on a dense float64 copy."""

    def __init__(self, table, name, lr=0.02, **options):
        self.table = table.requires_grad_()
        self.exact = table.detach().to("cpu", torch.float64, copy=True).requires_grad_()
        self.ours = getattr(optim, name)([self.table], lr, all_rows=True, **options)
        self.theirs = getattr(torch.optim, name)([self.exact], lr, **options)

    def step(self, grad):
        self.table.grad = grad
        self.exact.grad = None if grad is None else grad.cpu().double().to_dense()
        self.ours.step(), self.theirs.step()

    def assert_agrees(self):
        assert_close([self.table], [self.exact])
        ours, theirs = self.ours.state[self.table], self.theirs.state[self.exact]
        assert set(ours) == set(theirs)
        assert_close([ours[key] for key in theirs], theirs.values(), list(theirs))


@pytest.mark.parametrize(("name", "options"), SETTINGS, ids=str)
def test_every_row_steps_as_in_torchs_dense_optimizer(backend, name, options):
    pair = Pair(torch.randn(37, 5, device=backend.device), name, **options)
    for _ in range(2 if backend.name == "triton" else 40):
        pair.step(random_grad(pair.table, 4))
        assert_close([pair.table], [pair.exact])
        for group in pair.ours.param_groups + pair.theirs.param_groups:
            group["lr"] *= 0.98
    pair.assert_agrees()


@pytest.mark.parametrize("dim", [1, 10, 16, 156])
def test_tables_of_many_blocks_at_every_width(backend, dim):
    values = 1100 if backend.name == "triton" else 20_000
    table = torch.randn(values // dim + 3, dim, device=backend.device)
    pair = Pair(table, "Adam", eps=0.01, weight_decay=0.1)
    for _ in range(2):
        pair.step(random_grad(table, min(len(table) // 3, values // 30)))
    pair.assert_agrees()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64], ids=str)
@pytest.mark.parametrize("layout", ["contiguous", "transposed", "with gaps", "three axes"])
def test_any_dtype_and_layout(backend, layout, dtype):
    storage = torch.randn(40, 8).to(backend.device, dtype)
    table = {
        "contiguous": storage,
        "transposed": storage.T,
        "with gaps": storage[:, :4],
        "three axes": storage.view(40, 2, 4),
    }[layout]
    gaps = storage[:, 4:].clone()
    pair = Pair(table.detach(), "Adam", 0.5, eps=0.1, weight_decay=0.5)
    pair.step(random_grad(table, 3))
    assert error(pair.table, pair.exact) < max(torch.finfo(dtype).eps, 1e-13)
    assert torch.equal(storage[:, 4:], gaps) == (layout == "with gaps")


def test_a_row_may_be_wider_than_a_block():
    pair = Pair(torch.randn(35, 1031), "Adam", eps=0.01, weight_decay=0.1)
    pair.step(random_grad(pair.table, 9))
    pair.assert_agrees()


def test_the_learning_rate_may_be_a_tensor(kernel):
    table = torch.randn(9, 3, device=kernel.device)
    pair = Pair(table, "AdamW", torch.tensor(0.25), eps=0.5, weight_decay=0.5)
    pair.step(random_grad(table, 2))
    pair.assert_agrees()


def test_a_gradient_may_be_missing_empty_or_dense(kernel, no_formula):
    table = torch.randn(9, 3, device=kernel.device)
    pair = Pair(table, "Adam", eps=0.01, weight_decay=0.1)
    empty, dense = random_grad(table, 0), torch.randn_like(table)
    for grad in (empty, random_grad(table, 2), None, dense, empty):
        pair.step(grad)
        pair.assert_agrees()


def test_a_bad_row_changes_nothing(kernel):
    table = torch.ones(3, 2, device=kernel.device, requires_grad=True)
    table.grad = sparse(torch.tensor([0, 1]), torch.ones(2, 2), table)
    table.grad._indices()[0, 1] = 3
    with pytest.raises(IndexError, match="3 ids, got 3"):  # noqa: PT012 (a GPU reports it later)
        optim.AdamW([table], all_rows=True).step()
        ops.raise_deferred_errors()
    assert (table == 1).all()


def test_a_padding_row_stays_zero():
    table = torch.nn.Embedding(4, 3, padding_idx=0, sparse=True)
    table(torch.tensor([0, 1])).sum().backward()
    optim.Adam(table.parameters(), weight_decay=0.1, all_rows=True).step()
    assert table.weight.count_nonzero(1).tolist() == [0, 3, 3, 3]


@pytest.mark.parametrize(("name", "moment"), [("Adam", "exp_avg"), ("SGD", "momentum_buffer")])
def test_only_values_far_below_rounding_error_are_flushed(backend, name, moment):
    start = torch.tensor([[1e-11, -1e-11, 1e-13, -1e-13, torch.nan]] * 2, device=backend.device)
    table = start.clone().requires_grad_()
    options = {"momentum": 0.9} if name == "SGD" else {}
    optimizer = getattr(optim, name)([table], 0.0, all_rows=True, **options)
    table.grad = sparse(torch.tensor([0]), torch.tensor([[1e-19, -1e-19, 1e-22, -1e-22, 1]]), table)
    optimizer.step()
    assert torch.equal(table[:, :2], start[:, :2])
    assert (table[:, 2:4] == 0).all()
    assert table[:, 4].isnan().all()
    assert optimizer.state[table][moment][0].sign().tolist() == [1, -1, 0, 0, 1]


def test_the_threads_keep_their_subnormal_numbers(threads):
    threads(2)
    table = torch.randn(50_000, 4, requires_grad=True)
    table.grad = random_grad(table, 20_000)
    optim.Adam([table], all_rows=True).step()
    halved = torch.full((200_000,), torch.finfo().tiny) / 2
    assert halved.view(torch.int32).all()


def test_a_model_trains_as_a_dense_one_with_clipping_and_a_grad_scaler(kernel, no_formula):
    if kernel.name == "triton":
        pytest.skip("the other tests cover the kernels, and the interpreter is slow")

    def train(module, clip, **all_rows):
        torch.manual_seed(0)
        model = DeepFM([5, 9, 40], 4, [8], sparse=bool(all_rows)).to(kernel.device)
        optimizer = module.Adam(model.parameters(), 0.01, eps=1e-3, weight_decay=0.1, **all_rows)
        scaler = torch.amp.GradScaler(kernel.device)
        for factor in (1, torch.inf, 1, 1):  # The second step must be skipped.
            optimizer.zero_grad()
            ids = torch.randint(5, (3, 3)).to(kernel.device)
            scaler.scale((model(ids) - 2).square().sum() * factor).backward()
            scaler.unscale_(optimizer)
            clip(model.parameters(), 1.0)
            scaler.step(optimizer), scaler.update()
        return list(model.parameters())

    expected = train(torch.optim, torch.nn.utils.clip_grad_norm_)
    assert_close(train(optim, optim.clip_grad_norm_, all_rows=True), expected)


def rows_moved(optimizer):
    """Steps on row 0 of each group's table, and returns how many rows each has changed."""
    tables = [group["params"][0] for group in optimizer.param_groups]
    before = [table.detach().clone() for table in tables]
    for table in tables:
        table.grad = sparse(torch.tensor([0]), torch.ones(1, 1), table)
    optimizer.step()
    return [(table != old).sum().item() for table, old in zip(tables, before, strict=True)]


def group(**options):
    return {"params": [torch.ones(3, 1, requires_grad=True)], **options}


@pytest.mark.parametrize("name", ["SGD", "Adagrad", "RMSprop", "Adam", "AdamW"])
def test_each_group_has_its_own_option(name):
    make = getattr(optim, name)
    optimizer = make([group(), group(all_rows=False)], weight_decay=0.1, all_rows=True)
    optimizer.add_param_group(group())
    assert rows_moved(optimizer) == rows_moved(copy.deepcopy(optimizer)) == [3, 1, 3]
    fresh = make([group(), group(), group()], weight_decay=0.1)
    assert rows_moved(fresh) == [1, 1, 1]
    fresh.load_state_dict(optimizer.state_dict())
    assert rows_moved(fresh) == [3, 1, 3]


def test_a_state_or_a_pickle_without_the_option_loads():
    old = optim.Adam([group(), group()], weight_decay=0.1)
    for options in (old.defaults, *old.param_groups):
        del options["all_rows"]
    assert rows_moved(pickle.loads(pickle.dumps(old))) == [1, 1]
    new = optim.Adam([group(), group(all_rows=True)])
    new.load_state_dict(old.state_dict())
    assert rows_moved(new) == [1, 3]


@pytest.mark.filterwarnings("ignore:Optimizer.load_state_dict currently casts")
@pytest.mark.parametrize(("name", "options"), SETTINGS, ids=str)
def test_training_goes_on_from_torchs_state_and_back(name, options):
    pair = Pair(torch.randn(9, 3), name, **options)
    for _ in range(2):
        pair.step(random_grad(pair.table, 2))
    states = copy.deepcopy([pair.theirs.state_dict(), pair.ours.state_dict()])
    pair = Pair(pair.table.detach(), name, 1.0)
    pair.ours.load_state_dict(states[0]), pair.theirs.load_state_dict(states[1])
    pair.step(random_grad(pair.table, 2))
    pair.assert_agrees()

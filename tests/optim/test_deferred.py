"""Deferred steps against the pass over all rows, bit for bit."""

import copy
import random

import pytest
import torch

import fastrec
from fastrec import optim
from fastrec.models import FFM, FM
from fastrec.nn import FieldEmbedding
from fastrec.ops.update_rows import backlog
from fastrec.optim._deferred import DeferredSteps
from tests.conftest import NAMES, running_on
from tests.optim.test_all_rows import SETTINGS
from tests.optim.test_optimizers import sparse

# With these, an untouched row comes to rest within a hundred steps.
QUICK_ADAM = {"lr": 0.01, "betas": (0.3, 0.99), "eps": 0.01}


@pytest.fixture(params=NAMES[:3])
def instruction_set(request):
    with running_on(request.param):
        yield


@pytest.fixture(autouse=True)
def _small_tables_are_deferred(monkeypatch):
    monkeypatch.setattr(backlog, "MIN_VALUES_PER_ROW", 0)


def same_bits(a, b):
    return torch.equal(*(x.detach().flatten().contiguous().view(torch.uint8) for x in (a, b)))


class Twins:
    """Two copies of a model and its optimizer, of which the second defers its steps."""

    def __init__(self, model, name="Adam", **options):
        self.models = [model, copy.deepcopy(model)]
        make = getattr(optim, name)
        self.optimizers = [make(x.parameters(), all_rows=True, **options) for x in self.models]
        self.tables = [x for x in self.models[1].modules() if isinstance(x, FieldEmbedding)]
        self.deferred = DeferredSteps(self.optimizers[1], self.tables)

    def train(self, ids, widths=None):
        self.deferred.catch_up(ids, widths)
        outputs = [model(ids, widths=widths) for model in self.models]
        assert same_bits(*outputs)
        for output, optimizer in zip(outputs, self.optimizers, strict=True):
            optimizer.zero_grad()
            (output - 1).square().mean().backward()
            optimizer.step()

    def step(self, grad):
        """Steps a lone table without reading it, as for the rows of another process's batch."""
        for model, optimizer in zip(self.models, self.optimizers, strict=True):
            model.weight.grad = grad
            optimizer.step()

    def step_random_rows(self, count):
        weight = self.tables[0].weight
        values = torch.randn(count, weight.shape[1], dtype=weight.dtype)
        self.step(sparse(torch.randint(len(weight), (count,)), values, weight))

    def set(self, **options):
        for optimizer in self.optimizers:
            optimizer.param_groups[0].update(options)

    def agree(self):
        found = [
            [x for p in model.parameters() for x in (p, *optimizer.state[p].values())]
            for model, optimizer in zip(self.models, self.optimizers, strict=True)
        ]
        return all(same_bits(a, b) for a, b in zip(*found, strict=True))

    def assert_catches_up(self):
        assert not self.agree(), "no step was deferred"
        self.deferred.catch_up_all()
        assert self.agree()


@pytest.mark.parametrize(
    ("rows", "dim", "dtype", "decoupled"),
    [
        (400, 1, torch.float32, False),
        (60, 10, torch.float32, False),
        (60, 16, torch.float32, True),
        (12, 156, torch.float32, False),
        (60, 3, torch.float64, True),
    ],
    ids=str,
)
def test_rows_that_come_to_rest_under_a_schedule(instruction_set, rows, dim, dtype, decoupled):
    table = FieldEmbedding([rows], dim, sparse=True, dtype=dtype)
    twins = Twins(table, **QUICK_ADAM, weight_decay=0.5, decoupled_weight_decay=decoupled)
    draws = random.Random(dim)
    for step in range(170):
        twins.set(lr=draws.uniform(0.005, 0.015), weight_decay=draws.uniform(0.5, 1))
        twins.set(betas=(0.3, draws.uniform(0.5, 0.9)))
        twins.step_random_rows(rows // 12 if step % 25 == 0 else 0)
        if draws.random() < 0.03:
            twins.deferred.catch_up(torch.randint(rows, (rows // 6, 1)))
    twins.assert_catches_up()
    at_rest = twins.optimizers[0].state[table.weight]["exp_avg"] == 0
    assert at_rest.float().mean() > 0.25


def test_rows_leave_their_rest_when_a_penalty_begins(instruction_set):
    twins = Twins(FieldEmbedding([50], 4, sparse=True), **QUICK_ADAM)
    for step in range(50):
        twins.set(weight_decay=0.1 if step > 40 else 0)
        twins.step_random_rows(0)
    twins.assert_catches_up()


def test_rows_without_eps_become_nan_as_in_torch():
    twins = Twins(FieldEmbedding([50], 4, sparse=True), eps=0)
    for _ in range(40):
        twins.step_random_rows(0)
    twins.deferred.catch_up_all()
    assert twins.tables[0].weight.isnan().all()


@pytest.mark.parametrize(("name", "options"), SETTINGS, ids=str)
def test_every_optimizer_across_a_full_history(instruction_set, name, options, monkeypatch):
    monkeypatch.setattr(backlog, "MAX_STEPS", 10)
    twins = Twins(FieldEmbedding([60], 5, sparse=True), name, lr=0.01, **options)
    for _ in range(25):
        twins.step_random_rows(2)
    twins.assert_catches_up()


@pytest.mark.parametrize("kind", [FM, FFM])
def test_a_model_reads_the_same_bits_at_every_step(kind):
    sizes = [3, 40, 200]
    twins = Twins(kind(sizes, 4, widths=[1, 1, 2], sparse=True), lr=0.01, weight_decay=0.01)
    for step in range(30):
        slots = step % 3 + 2
        columns = [torch.randint(size, (6, 1)) for size in sizes[:2]]
        ids = torch.cat([*columns, torch.randint(-100, 200, (6, slots)).clamp(min=-1)], 1)
        twins.train(ids.int() if step % 2 else ids, None if slots == 2 else [1, 1, slots])
        if step in (7, 8, 20):
            twins.assert_catches_up()
    twins.assert_catches_up()


def test_threads_share_rows_that_several_of_them_find(threads):
    threads(2)
    twins = Twins(FieldEmbedding([50_000, 5], 2, sparse=True), weight_decay=0.01)
    for _ in range(4):
        twins.train(torch.stack([torch.randint(size, (40_000,)) for size in (50_000, 5)], 1))
    twins.assert_catches_up()


def resume(twins):
    """Replaces the deferring optimizer by a new one with its state."""
    state = copy.deepcopy(twins.optimizers[1].state_dict())
    twins.optimizers[1] = optim.Adam(twins.models[1].parameters())
    twins.deferred = DeferredSteps(twins.optimizers[1], twins.tables)
    twins.optimizers[1].load_state_dict(state)


def load_other_state(twins):
    twins.optimizers[1].load_state_dict(copy.deepcopy(twins.optimizers[0].state_dict()))


def step_on_touched_rows(twins):
    twins.set(all_rows=False)
    twins.step_random_rows(9)
    twins.set(all_rows=True)


def step_on_back_end(name):
    def step(twins):
        with fastrec.use_backend(name):
            twins.step_random_rows(9)

    return step


def look_up_a_bad_id(twins):
    with pytest.raises(IndexError, match="field 0 has 30 ids, got 30"):
        twins.deferred.catch_up(torch.arange(31)[:, None])


def defer_again(twins):
    twins.deferred = DeferredSteps(twins.optimizers[1], twins.tables)


INTERRUPTIONS = {
    "resuming": resume,
    "loading": load_other_state,
    "no gradient": lambda twins: twins.step(None),
    "a dense gradient": lambda twins: twins.step(torch.randn(30, 3)),
    "touched rows only": step_on_touched_rows,
    "the formula": step_on_back_end("reference"),
    "another instruction set": step_on_back_end("baseline"),
    "a new state": lambda twins: twins.set(amsgrad=True),
    "a bad id": look_up_a_bad_id,
    "deferring again": defer_again,
}


@pytest.mark.parametrize("interrupt", INTERRUPTIONS.values(), ids=INTERRUPTIONS)
def test_no_skipped_step_is_lost(interrupt):
    twins = Twins(FieldEmbedding([30], 3, sparse=True), weight_decay=0.1)
    for step in range(8):
        if step == 4:
            interrupt(twins)
        twins.step_random_rows(2)
    twins.assert_catches_up()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_steps_that_cannot_be_replayed_are_taken_at_once(backend, dtype):
    table = FieldEmbedding([9], 2, sparse=True, device=backend.device, dtype=dtype)
    twins = Twins(table, lr=0.1, weight_decay=0.1)
    for row in range(2):
        twins.train(torch.tensor([[row]], device=backend.device))
    assert twins.agree() != (backend.compiled and dtype == torch.float32)


@pytest.mark.parametrize(("rows", "is_deferred"), [(2, True), (200, False)])
def test_only_a_table_that_is_large_beside_its_batch_is_deferred(rows, is_deferred, monkeypatch):
    monkeypatch.undo()
    twins = Twins(FieldEmbedding([1000], 4, sparse=True), weight_decay=0.1)
    twins.step_random_rows(rows)
    assert twins.agree() != is_deferred

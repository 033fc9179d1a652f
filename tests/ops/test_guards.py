"""The guards that the other tests rely on do fire, and no operation escapes the contract."""

import importlib

import pytest
import torch

import fastrec
from fastrec import ops, optim
from tests.conftest import operation_classes
from tests.ops.entries import ENTRIES, every_entry


@every_entry
def test_no_formula_fires_for_every_operation(entry, no_formula):
    with fastrec.use_backend("reference"), pytest.raises(AssertionError, match="no kernel ran"):
        entry(*entry.make())


@pytest.mark.parametrize(
    "use", [lambda x: optim.SGD([x]).step(), lambda x: optim.clip_grad_norm_(x, 1)]
)
def test_no_formula_fires_for_the_row_update(use, no_formula):
    table = torch.ones(3, 2, requires_grad=True)
    table.grad = torch.ones(3, 2).to_sparse(1)
    with fastrec.use_backend("reference"), pytest.raises(AssertionError, match="no kernel ran"):
        use(table)


def test_a_sparse_gradient_that_no_kernel_wrote_is_nan(monkeypatch):
    launchers = importlib.import_module("fastrec.ops.lookup.cpu")
    monkeypatch.setattr(launchers, "backward", lambda *_, rows: 2)
    table = torch.ones(3, 4, requires_grad=True)
    ops.lookup(torch.tensor([[0], [1]]), table, [3], sparse=True).sum().backward()
    assert table.grad._values().isnan().all()
    assert (table.grad._indices() < 0).all()


def test_every_operation_has_a_workload():
    assert {entry.op for entry in ENTRIES} == {kind.name for kind in operation_classes()}

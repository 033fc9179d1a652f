"""Clipping and unscaling where the results of several tables are added."""

import inspect

import pytest
import torch
from torch import nn

from fastrec import optim
from fastrec.nn import FieldEmbedding
from tests.compare import assert_close

IDS = torch.tensor([[1], [2], [1]])
TABLES = {
    "Embedding": lambda sparse: nn.Embedding(5, 3, sparse=sparse),
    "FieldEmbedding": lambda sparse: FieldEmbedding([5], 3, sparse=sparse),
}
LOSSES = {"weighted": lambda x: (x * torch.arange(3, device=x.device)).sum(), "sum": torch.sum}


def summed_tables(make, sparse, device):
    """The parameters of two tables and of a dense term, and the sum of the three results."""
    torch.manual_seed(0)
    first, second = make(sparse).to(device), make(sparse).to(device)
    dense, ids = torch.zeros(3, 1, 3, device=device, requires_grad=True), IDS.to(device)
    return [first.weight, second.weight, dense], first(ids) + second(ids) + dense


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
@pytest.mark.parametrize("make", TABLES.values(), ids=TABLES)
@pytest.mark.parametrize("name", ["clip_grad_norm_", "clip_grad_value_"])
def test_each_gradient_is_clipped_once(name, make, loss, backend):
    found = []
    for module, sparse in ((optim, True), (nn.utils, False)):
        weights, total = summed_tables(make, sparse, backend.device)
        loss(total).backward()
        getattr(module, name)(weights, 0.5, foreach=False)
        found.append([weight.grad.to_dense() for weight in weights])
    assert_close(*found)


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_a_grad_scaler_unscales_each_gradient_once(loss, backend):
    found = []
    for sparse in (True, False):
        weights, total = summed_tables(TABLES["FieldEmbedding"], sparse, backend.device)
        scaler = torch.amp.GradScaler(backend.device)
        scaler.scale(loss(total)).backward()
        scaler.unscale_(optim.SGD(weights))
        found.append([weight.grad.to_dense() for weight in weights])
    assert_close(*found)


@pytest.mark.parametrize("name", ["clip_grad_norm_", "clip_grad_value_"])
def test_the_arguments_are_torchs(name):
    ours, theirs = (inspect.signature(getattr(x, name)).parameters for x in (optim, nn.utils))
    assert [(x.name, x.default) for x in ours.values()] == [
        (x.name, x.default) for x in theirs.values()
    ]
    weight = torch.ones(2, 1, requires_grad=True)
    getattr(optim, name)(weight, 1, foreach=True)  # without a gradient, there is nothing to do
    weight.grad = torch.tensor([[3.0], [0.0]]).to_sparse(1)
    getattr(optim, name)(weight, 1, foreach=True)
    assert_close([weight.grad.to_dense()], [torch.tensor([[1.0], [0.0]])])

from functools import partial

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

from fastrec.nn import MLP
from fastrec.ops.relu_dropout import torch_route
from tests.compare import Calls, assert_close, evaluate


@pytest.fixture(autouse=True, params=[0, 10**9], ids=["fused", "unfused"])
def _either_route(request, monkeypatch):
    for limit in ("MIN_CPU_VALUES", "MIN_CPU_VALUES_WITH_DROPOUT"):
        monkeypatch.setattr(torch_route, limit, request.param)


def in_torch(mlp):
    layers = []
    for layer in mlp.layers:
        layers.append(linear := nn.Linear(1, 1))
        linear.weight, linear.bias = layer.weight, layer.bias
        if hasattr(layer, "activation"):
            layers += [layer.activation.norm or nn.Identity(), nn.ReLU()]
    return nn.Sequential(*layers)


@pytest.mark.parametrize("batch_norm", [False, True])
@pytest.mark.parametrize("out_features", [None, 2])
def test_matches_torchs_layers(kernel, batch_norm, out_features):
    mlp = MLP(70, [90, 65], out_features, batch_norm=batch_norm, device=kernel.device)
    x = torch.randn(40 if kernel.name == "triton" else 1000, 70, device=kernel.device)
    inputs = [x.requires_grad_(), *mlp.parameters()]
    grad, expected = evaluate(lambda x, *_: in_torch(mlp)(x), inputs)
    assert_close(evaluate(lambda x, *_: mlp(x), inputs, grad)[1], expected)


def test_dropout_follows_the_seed_and_is_off_in_eval_mode():
    mlp, x = MLP(5, [300], dropout=0.5), torch.randn(4, 3, 5)
    first, again, other = [(torch.manual_seed(seed), mlp(x))[1] for seed in (1, 1, 2)]
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    whole = mlp.eval()(x)
    assert torch.equal(first, 2 * whole * (first > 0))
    assert 0.45 < first.count_nonzero() / whole.count_nonzero() < 0.55


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match=r"x has shape \[2, 4\]; expected \[..., 5\]"):
        MLP(5, [3])(torch.ones(2, 4))
    with pytest.raises(ValueError, match=r"hidden\[1\] is 0"):
        MLP(5, [3, 0])
    with pytest.raises(ValueError, match="number of layers is 0"):
        MLP(5, [])
    with pytest.raises(ValueError, match="between 0 and 1, but got 2"):
        MLP(5, [3], dropout=2)


@pytest.mark.parametrize("batch_norm", [False, True])
@pytest.mark.parametrize("how", ["selective", "under a mode in the first pass"])
def test_checkpointing_gives_the_same_gradients(batch_norm, how):
    mlp = MLP(8, [8, 8], 1, dropout=0.3, batch_norm=batch_norm)
    inputs = [torch.randn(16, 8, requires_grad=True), *mlp.parameters()]
    products = [torch.ops.aten.mm.default, torch.ops.aten.addmm.default]

    def checkpointed(x, *_):
        if how == "selective":
            contexts = partial(create_selective_checkpoint_contexts, products)
            return checkpoint(mlp, x, use_reentrant=False, context_fn=contexts)
        with Calls():
            return checkpoint(mlp, x, use_reentrant=False)

    grad, results = torch.randn(16, 1), []
    for function in (checkpointed, lambda x, *_: mlp(x)):
        torch.manual_seed(0)
        results.append(evaluate(function, inputs, grad)[1])
    assert_close(*results)


def test_an_exported_layer_keeps_torchs_linear():
    mlp, x = MLP(64, [64], dtype=torch.bfloat16), torch.randn(512, 64, dtype=torch.bfloat16)
    nodes = torch.export.export(mlp.eval(), (x,)).graph.nodes
    [product] = [node for node in nodes if node.target is torch.ops.aten.linear.default]
    assert product.meta["val"].dtype == torch.bfloat16

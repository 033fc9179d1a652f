"""Code that hooks a layer's children, or finds them by type, works as in plain PyTorch."""

import copy
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

from fastrec import models
from fastrec.nn import MLP, FieldEmbedding, PairLayer, ProductLayer, TextCNN
from fastrec.nn.mlp import Activation
from tests.compare import assert_close
from tests.stored import samples

NAMES = list(samples.modules())
CONTAINERS = (nn.ModuleList, nn.ModuleDict)
every_module = pytest.mark.parametrize("name", NAMES)


def build(name):
    """A module in eval mode in which every parameter counts, and its inputs."""
    module, inputs = samples.modules()[name]
    for weight in module.parameters():
        nn.init.normal_(weight, std=0.5)
    return module.eval(), inputs


def results(module, inputs):
    out = module(*inputs)
    weights = [weight for weight in module.parameters() if weight.requires_grad]
    gradients = torch.autograd.grad(out.square().sum(), weights) if weights else []
    return [out, *(gradient.to_dense() for gradient in gradients)]


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)


@every_module
def test_a_hook_on_any_child_runs_and_changes_no_result(name):
    module, inputs = build(name)
    expected, called = results(module, inputs), []
    for child in module.modules():
        if not isinstance(child, CONTAINERS):
            with child.register_forward_hook(lambda child, *_: called.append(child)):
                assert_same(results(module, inputs), expected)
            assert called.pop() is child
            called.clear()


@pytest.mark.filterwarnings("ignore:Full backward hook is firing")
@pytest.mark.parametrize("name", ["FM", "FFM", "TextCNN", "MLP", "MLP with batch norm"])
@pytest.mark.parametrize("kind", ["global", "backward", "own forward"])
def test_other_ways_to_watch_a_child(name, kind):
    (module, inputs), called = build(name), set()
    leaves = {child for child in module.modules() if not list(child.children())}

    def note(child, *_):
        called.add(child)

    def noting_forward(child, *args, **kwargs):
        note(child)
        return type(child).forward(child, *args, **kwargs)

    if kind == "global":
        with nn.modules.module.register_module_forward_pre_hook(note):
            module(*inputs)
    else:
        for leaf in leaves:
            if kind == "backward":
                leaf.register_full_backward_hook(note)
            else:
                leaf.forward = partial(noting_forward, leaf)
        module(*inputs).sum().backward()
    assert called >= leaves


@every_module
def test_pruned_modules_load_and_train(name):
    (module, inputs), (other, _) = build(name), build(name)
    for each in (module, other):
        for child in list(each.modules()):
            for key, _ in list(child.named_parameters(recurse=False)):
                prune.random_unstructured(child, key, 0.3)
    other.load_state_dict(module.state_dict())
    assert torch.equal(other(*inputs), module(*inputs))
    assert_same(results(other, inputs), results(other, inputs))  # a stale weight has a freed graph


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", ["FM", "FFM", "TextCNN"])
@pytest.mark.parametrize("norm", [nn.utils.weight_norm, parametrizations.weight_norm])
def test_weight_norm_on_a_table(name, norm):
    module, inputs = build(name)
    expected = copy.deepcopy(module)
    norm(module.embedding)
    with torch.no_grad():
        expected.embedding.weight.mul_(2)
        for weight in module.embedding.parameters():
            weight.mul_(2)
        assert_same(module(*inputs), expected(*inputs))


@pytest.mark.parametrize("kind", [models.FM, models.FFM])
@pytest.mark.parametrize("widths", [[1, 1, 1], [1, 2]])
def test_a_machine_scores_what_a_hook_makes_of_the_embeddings(kind, widths):
    model = kind([4] * len(widths), 3)
    expected, ids = copy.deepcopy(model), torch.randint(4, (9, 3))
    model.embedding.register_forward_hook(lambda _, __, out: 30 * out)
    expected.embedding.weight.detach().mul_(30)
    assert_close([model(ids, widths=widths)], [expected(ids, widths=widths)])


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("columns", [0, 2, 7])
def test_a_hooked_text_encoder_keeps_to_the_lengths(columns):
    convolutions = [
        nn.Conv1d(6, 4, 3),
        nn.Conv1d(6, 4, 4, padding="same"),
        nn.Conv2d(1, 4, (5, 6), padding=(1, 0)),
    ]
    embedding, lengths = nn.Embedding(20, 6, padding_idx=3), torch.arange(columns + 1)
    in_text = torch.arange(columns) < lengths[:, None]
    tokens = torch.randint(20, in_text.shape).where(in_text, -1)
    expected = results(TextCNN.from_modules(embedding, convolutions), (tokens, lengths))
    embedding.register_forward_hook(lambda *_: None)
    found = results(TextCNN.from_modules(embedding, convolutions), (tokens, lengths))
    assert_same(found, expected)


def test_encodings_follow_a_pruned_factorization_machine():
    model, (users, items, *_) = build("DeepCoNN full")
    prune.l1_unstructured(model.fm, "v", 0.3)
    model.fm.v_orig.detach().mul_(2)
    scores = (model.encode_users(users) * model.encode_items(items)).sum(1)
    assert_same(scores, model(users, items))


def test_the_bias_of_a_pruned_pnn_is_still_the_outputs():
    model = models.PNN([3], 2, [5])
    prune.l1_unstructured(model.mlp.layers[-1], "weight", 0.3)
    assert model.bias is model.mlp.layers[-1].bias


@every_module
def test_a_module_of_torchs_type_computes_what_that_type_does(name):
    for child in build(name)[0].modules():
        for kind in (nn.Linear, nn.Dropout, nn.Embedding, nn.Conv1d, nn.BatchNorm1d):
            assert type(child) is kind or not isinstance(child, kind)


@pytest.mark.parametrize("batch", [8, 600])
@pytest.mark.parametrize(
    "make",
    [
        partial(MLP, 4, [64]),
        partial(ProductLayer, 4, 1, 64),
        partial(PairLayer, 4, 1, 64),
    ],
)
def test_dropout_found_by_type_can_be_switched_alone(make, batch):
    layer = make(dropout=0.5, batch_norm=True).eval()
    x = torch.randn(batch, 4) if isinstance(layer, MLP) else torch.randn(batch, 4, 1)
    state, whole = copy.deepcopy(layer.state_dict()), layer(x)
    [dropout] = [child for child in layer.modules() if isinstance(child, nn.Dropout)]
    dropout.train()
    dropped = layer(x)
    assert 0.3 < dropped.count_nonzero() / whole.count_nonzero() < 0.7
    assert_close([dropped], [2 * whole * (dropped > 0)])
    torch.testing.assert_close(layer.state_dict(), state)
    dropout.p = 0.0
    assert torch.equal(layer(x), whole)


@pytest.mark.parametrize("batch", [8, 600])
@pytest.mark.parametrize("batch_norm", [False, True])
@pytest.mark.parametrize("terms", [0, 1, 2])
def test_an_activation_overwrites_nothing_that_a_hook_sees(batch, batch_norm, terms):
    activation, seen = Activation(64, 0.0, batch_norm), []
    if batch_norm:
        activation.norm.register_forward_hook(lambda _, __, out: seen.append((out, out.clone())))
    inputs = [torch.randn(batch, 64), torch.randn(64), torch.randn(batch, 64)][: 1 + terms]
    seen += [(x, x.clone()) for x in inputs]
    activation(*inputs)
    assert all(torch.equal(*pair) for pair in seen)


def test_unpooled_embeddings_sum_to_the_fields():
    layer = FieldEmbedding([3, 5], 4, widths=[1, 2], mode="mean")
    ids, values = torch.tensor([[2, 4, 0], [1, -1, 3]]), torch.randn(2, 3)
    entries = layer(ids, values, pool=False)
    assert_close([torch.stack([entries[:, 0], entries[:, 1:].sum(1)], 1)], [layer(ids, values)])
    with pytest.raises(ValueError, match=r"ids has shape \[2, 2\]"):
        layer(ids[:, :2], pool=False)

"""Every layer and model behaves as `torch.nn` ones do."""

import copy
import pickle
from functools import partial

import pytest
import torch

from fastrec import models, nn
from tests.compare import assert_close


def embeddings():
    return [torch.randn(6, 5, 4)]


def ids():
    return [torch.randint(3, (6, 2))]


MODULES = {
    "InnerProduct": (partial(nn.InnerProduct, 5, 4, 7), embeddings),
    "OuterProduct": (partial(nn.OuterProduct, 5, 4, 7), embeddings),
    "ProductLayer": (partial(nn.ProductLayer, 5, 4, 7, product="both"), embeddings),
    "FM": (lambda **_: nn.FM(reduce=False), embeddings),
    "DenseFM": (partial(nn.DenseFM, 5, 3), lambda: [torch.randn(6, 5)]),
    "FieldEmbedding": (partial(nn.FieldEmbedding, [3, 9], 4), ids),
    "MLP": (partial(nn.MLP, 4, [9, 8], 3), embeddings),
    "FM model": (partial(models.FM, [3, 9], 4), ids),
    "FFM model": (partial(models.FFM, [3, 9], 4), ids),
    "DeepFM": (partial(models.DeepFM, [9], 4, [8], widths=[2], mode="mean"), ids),
    "TextCNN": (partial(nn.TextCNN, 3, 4, 8, (1, 3)), ids),
    "PairInner": (lambda **_: nn.PairInner(), embeddings),
    "PairKernel": (partial(nn.PairKernel, 5, 4), embeddings),
    "FFM": (lambda **_: nn.FFM(), lambda: [torch.randn(6, 3, 3, 4)]),
    "pairwise PNN": (partial(models.PNN, [3, 9], 4, [8, 6], product="kernel"), ids),
    "PNN": (partial(models.PNN, [3, 9], 4, [8, 6], product="both"), ids),
}
pytestmark = pytest.mark.parametrize(("build", "inputs"), MODULES.values(), ids=MODULES)


def test_copies_give_the_same_results(build, inputs):
    module, x = build(), inputs()
    loaded = build()
    loaded.load_state_dict(module.state_dict())
    for other in (loaded, copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        assert torch.equal(other(*x), module(*x))
        assert repr(other) == repr(module)
    assert "=" in repr(module)


def test_dtype_is_taken_at_construction(build, inputs):
    module = build(dtype=torch.float64)
    assert all(p.dtype == torch.float64 for p in module.parameters())
    x = [x.double() if x.is_floating_point() else x for x in inputs()]
    assert module(*x).dtype == torch.float64


def test_built_on_meta_and_filled_in_later(build, inputs):
    module, x = build(device="meta"), inputs()
    assert module(*(t.to("meta") for t in x)).shape == build()(*x).shape
    module.to_empty(device="cpu")
    for tensor in module.state_dict().values():
        tensor.fill_(torch.nan if tensor.is_floating_point() else -1)
    module.apply(lambda m: getattr(m, "reset_parameters", lambda: None)())
    assert module(*x).isfinite().all()


def test_compiled_and_exported_agree_with_eager(build, inputs):
    module, x = build(), inputs()
    torch.compiler.reset()
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
    exported = torch.export.export(module, tuple(x)).module()
    assert_close([compiled(*x), exported(*x)], [module(*x)] * 2)


def test_autocast_leaves_float32_gradients_on_every_parameter(build, inputs):
    module = build()
    with torch.autocast("cpu", torch.bfloat16):
        out = module(*(x.requires_grad_(x.is_floating_point()) for x in inputs()))
    out.sum().backward()
    assert all(p.grad.dtype == torch.float32 and p.grad.any() for p in module.parameters())


def test_an_empty_batch(build, inputs):
    module, x = build(), inputs()
    assert module(*(t[:0] for t in x)).shape == (0, *module(*x).shape[1:])

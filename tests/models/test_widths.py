"""A call's own `widths` replace the module's for that call alone."""

import pickle
from functools import partial

import pytest
import torch

from fastrec import models, nn
from tests.compare import assert_close, evaluate

BUILDERS = {
    "FieldEmbedding": nn.FieldEmbedding,
    "FM": models.FM,
    "FFM": models.FFM,
    "DeepFM": partial(models.DeepFM, hidden=[8]),
    "FNN": partial(models.FNN, hidden=[8]),
    "LR": lambda sizes, _, **options: models.LR(sizes, **options),
    "PNN": partial(models.PNN, hidden=[8]),
}
SIZES = [4, 7]
IDS = torch.tensor([[3, 6, 0, 2, -1], [0, -1, -1, -1, -1], [1, 5, 5, 4, 1]])
pytestmark = pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)


@pytest.mark.parametrize("mode", ["sum", "mean"])
@pytest.mark.parametrize("own_widths", [[1, 2], [3, 9]])
def test_results_are_those_of_a_module_built_with_these_widths(build, own_widths, mode):
    module, expected = (build(SIZES, 4, widths=x, mode=mode) for x in (own_widths, [1, 4]))
    for weight in expected.parameters():
        torch.nn.init.normal_(weight)
    module.load_state_dict(expected.state_dict())
    values = torch.randn(IDS.shape)
    grad, results = evaluate(lambda *_: expected(IDS, values), list(expected.parameters()))
    found = evaluate(lambda *_: module(IDS, values, [1, 4]), list(module.parameters()), grad)[1]
    assert_close(found, results)


def test_no_state_changes(build):
    module = build(SIZES, 4, widths=[1, 2])
    before, size = module(IDS[:, :3]), len(pickle.dumps(module))
    module(IDS, widths=(1, 4))
    assert torch.equal(module(IDS[:, :3]), before)
    assert len(pickle.dumps(module)) == size


def test_widths_that_do_not_fit_are_named(build):
    module = build(SIZES, 4)
    with pytest.raises(ValueError, match=r"widths is \[5\]"):
        module(IDS, widths=[5])
    with pytest.raises(ValueError, match=r"ids has shape \[3, 5\]; expected \[batch, 4\]"):
        module(IDS, widths=[1, 3])


def test_a_call_with_ids_alone_is_exported(build):
    module, other = build(SIZES, 4, widths=[1, 4]), IDS.flip(0)
    assert_close([torch.export.export(module, (IDS,)).module()(other)], [module(other)])


@pytest.mark.torchscript
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning")
def test_a_call_with_ids_alone_is_traced(build):
    module, other = build(SIZES, 4, widths=[1, 4]), IDS.flip(0)
    assert_close([torch.jit.trace(module, IDS)(other)], [module(other)])

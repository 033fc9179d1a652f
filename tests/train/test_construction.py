"""The trainer's models are what their constructors build, and reset to the same start."""

import math

import pytest
import torch

from fastrec import models
from fastrec.train import train
from tests.train.runs import small

NETWORK = {"dim": 16, "hidden": [128, 128], "dropout": 0.2, "batch_norm": True}
DEFAULTS = {
    "lr": (models.LR, {}),
    "fm": (models.FM, {"dim": 16}),
    "ffm": (models.FFM, {"dim": 4}),
    "deepfm": (models.DeepFM, NETWORK),
    "pnn": (models.PNN, NETWORK),
}


@pytest.mark.parametrize("kind", DEFAULTS)
def test_training_starts_from_the_constructors_weights(kind):
    options = small(kind) | {"epochs": 1, "linear_start": False}
    trained = train(kind, **options, learning_rate=0, seed=3).model
    model_class, arguments = DEFAULTS[kind]
    rate = trained.encoding.label.mean
    torch.manual_seed(3)
    built = model_class(
        trained.encoding.sizes, **arguments, initial_bias=math.log(rate / (1 - rate))
    )
    weights = [dict(model.named_parameters()) for model in (trained.module, built)]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def test_resetting_keeps_the_initial_bias():
    for model_class, arguments in DEFAULTS.values():
        model = model_class([3, 5], **arguments, initial_bias=-2)
        torch.nn.init.ones_(model.bias)
        model.reset_parameters()
        assert model.bias.item() == -2
    model = models.DeepCoNN(torch.randn(9, 4), initial_bias=4)
    assert model.offset.item() == 4
    torch.nn.init.ones_(model.offset)
    model.reset_parameters()
    assert model.offset.item() == 4


@pytest.mark.parametrize("reset", [False, True])
def test_inner_scale_scales_the_inner_product_term_and_its_centring(reset):
    def term(inner_scale):
        torch.manual_seed(0)
        model = models.PNN([3, 5], 4, [8], product="both", inner_scale=inner_scale)
        if reset:
            model.reset_parameters()
        return model.product.products["inner"](torch.ones(1, 2, 4)) + model.product.bias

    torch.testing.assert_close(term(0.25), term(1) / 4)
    with pytest.raises(ValueError, match="inner_scale is -1; expected at least 0"):
        term(-1)

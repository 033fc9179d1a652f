"""Resetting, averaging and swapping the state of every layer and model."""

import copy

import pytest
import torch
from torch.optim import swa_utils

from fastrec import models, nn
from tests.compare import assert_close
from tests.stored import samples

WITH_PARAMETERS = [name for name, (x, _) in samples.modules().items() if list(x.parameters())]
SIZES = [50, 30, 7, 11]


@pytest.mark.parametrize("name", WITH_PARAMETERS)
def test_reset_parameters_sets_all_that_training_changes(name):
    module, inputs = samples.modules()[name]
    module(*inputs)  # moves the batch norms' running statistics
    for weight in module.parameters():
        if weight.requires_grad:
            weight.detach().fill_(torch.nan)
    frozen = {key: x.clone() for key, x in module.named_parameters() if not x.requires_grad}
    module.reset_parameters()
    state, fresh = module.state_dict(), samples.modules()[name][0]
    assert all(weight.isfinite().all() for weight in module.parameters())
    assert all(torch.equal(state[key], x) for key, x in [*frozen.items(), *fresh.named_buffers()])


@pytest.mark.parametrize(
    "build",
    [
        lambda: models.PNN(SIZES, 4, [8, 6], product="both"),
        lambda: models.PNN(SIZES, 4, [8, 6], product="kernel"),
        lambda: models.FFM(SIZES, 4),
        lambda: models.DeepFM(SIZES, 4, [8]),
    ],
)
def test_reset_parameters_draws_what_a_new_model_does(build):
    model = build()
    torch.manual_seed(1)
    model.reset_parameters()
    torch.manual_seed(1)
    torch.testing.assert_close(model.state_dict(), build().state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("variant", ["full", "user", "random"])
def test_word_vectors_that_train_return_to_their_start(variant):
    model = models.DeepCoNN(torch.randn(9, 4), train_vectors=True, variant=variant, users=3)
    vectors = model.towers["item"].encoder.embedding.weight
    start = vectors.clone()
    vectors.detach().add_(1)
    model.reset_parameters()
    assert torch.equal(vectors, start)


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"avg_fn": swa_utils.get_ema_avg_fn()},
        {"multi_avg_fn": swa_utils.get_ema_multi_avg_fn(0.9)},
    ],
)
def test_averaging_buffers_leaves_the_offsets(how):
    model = models.FM(SIZES, 4)
    average = swa_utils.AveragedModel(model, use_buffers=True, **how)
    for _ in range(20):
        average.update_parameters(model)
    assert average.module.embedding.offsets.tolist() == [0, 50, 80, 87, 98]
    model.load_state_dict(average.module.state_dict())


def test_averaging_through_state_dicts():
    layer = nn.FieldEmbedding([2**24 + 1, 30, 7, 11], 1, device="meta")
    offsets = torch.tensor([0, *layer.sizes]).cumsum(0)
    mean = sum(offsets / 7 for _ in range(7))
    assert not torch.equal(mean.long(), offsets)
    layer.load_state_dict({"weight": layer.weight, "offsets": mean})
    with pytest.raises(ValueError, match="the state has sizes"):
        layer.load_state_dict({"weight": layer.weight, "offsets": mean.flip(0)})
    layer = nn.FieldEmbedding(SIZES, 1)
    layer.state_dict()["offsets"].sub_(1)  # as a moving average rounds down, in place
    copy.deepcopy(layer).load_state_dict(layer.state_dict())


def test_a_functional_call_takes_a_whole_state_dict():
    model, other, ids = models.FM(SIZES, 4), models.FM(SIZES, 4), torch.randint(7, (5, 4))
    found = torch.func.functional_call(model, other.state_dict(), ids)
    assert_close([found], [other(ids)])

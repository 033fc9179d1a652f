"""A PNN stored with its layers in a plain `nn.Sequential` opens whole."""

import copy
import pickle

import pytest
import torch
from torch import nn

from fastrec.models import PNN


@pytest.mark.parametrize("product", ["both", "pair"])
def test_states_and_pickles(product):
    model, ids = PNN([3, 5], 4, [8, 7, 6], product=product).eval(), torch.tensor([[2, 4], [0, 1]])
    old = copy.deepcopy(model)
    del old.embedding.widths, old.embedding.mode, old.product.activation
    old.mlp = nn.Sequential(nn.Dropout(0))
    for layer in model.mlp.layers:
        linear = nn.Linear(layer.in_features, layer.out_features)
        linear.load_state_dict(layer.state_dict())
        old.mlp.extend([linear, nn.ReLU(), nn.Dropout(0)][: 1 if layer.out_features == 1 else 3])
    fresh = nn.Sequential(PNN([3, 5], 4, [8, 7, 6], product=product))
    fresh.load_state_dict(nn.Sequential(old).state_dict())
    unpickled = pickle.loads(pickle.dumps(old))
    unpickled.load_state_dict(old.state_dict())
    for other in (fresh, unpickled):
        torch.testing.assert_close(other(ids), model(ids))

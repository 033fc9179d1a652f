import pytest
import torch
from torch import nn

from fastrec.nn import TextCNN
from tests.compare import assert_close

CONVOLUTIONS = {
    "conv1d": lambda: [nn.Conv1d(6, 4, 3)],
    "several": lambda: [nn.Conv1d(6, 4, t, padding=t - 1, bias=t > 2) for t in (2, 3, 5)],
    "same": lambda: [nn.Conv1d(6, 4, 4, padding="same")],
    "conv2d": lambda: [nn.Conv2d(1, 4, (3, 6)), nn.Conv2d(1, 5, (2, 6), padding=(1, 0))],
}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("make", CONVOLUTIONS.values(), ids=CONVOLUTIONS)
def test_made_from_modules_it_shares_their_parameters_and_results(make, sparse):
    embedding, convs = nn.Embedding(20, 6, padding_idx=0, sparse=sparse), make()
    layer, tokens = TextCNN.from_modules(embedding, convs), torch.randint(20, (5, 9))
    parameters = [p for module in (embedding, *convs) for p in module.parameters()]
    assert set(layer.parameters()) == set(parameters)
    x = embedding(tokens)
    maps = [c(x[:, None])[..., 0] if isinstance(c, nn.Conv2d) else c(x.mT) for c in convs]
    theirs, ours = torch.cat([m.relu().max(2).values for m in maps], 1), layer(tokens)
    assert ours.shape[1] == layer.out_features
    got, expected = (torch.autograd.grad(y.square().sum(), parameters) for y in (ours, theirs))
    assert got[0].is_sparse == sparse
    assert_close([ours, *(g.to_dense() for g in got)], [theirs, *(g.to_dense() for g in expected)])


@pytest.mark.parametrize(
    ("embedding", "conv", "message"),
    [
        ({}, nn.Conv1d(6, 4, 3, stride=2), r"stride=\(2,\); expected \(1,\)"),
        ({}, nn.Conv1d(6, 4, 3, padding=1, padding_mode="reflect"), "padding_mode='reflect'"),
        ({}, nn.Conv1d(5, 4, 3), "in_channels=5; expected 6"),
        ({}, nn.Conv2d(1, 4, (3, 3)), r"kernel_size=\(3, 3\); expected \(3, 6\)"),
        ({}, nn.Conv2d(1, 4, (3, 6), padding=1), r"padding=\(1, 1\)"),
        ({}, nn.Linear(6, 4), "got a Linear"),
        ({"max_norm": 1.0}, nn.Conv1d(6, 4, 3), "max_norm=1.0"),
    ],
)
def test_modules_that_compute_something_else_are_refused(embedding, conv, message):
    with pytest.raises((TypeError, ValueError), match=message):
        TextCNN.from_modules(nn.Embedding(20, 6, **embedding), conv)

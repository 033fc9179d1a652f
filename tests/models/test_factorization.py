import itertools
from functools import partial

import pytest
import torch

import fastrec
from fastrec.models import FFM, FM, DeepFM
from tests.compare import assert_close

SIZES = [4, 7, 5]
MODELS = {"FM": FM, "FFM": FFM, "DeepFM": partial(DeepFM, hidden=[8, 6], dropout=0.2)}


@pytest.mark.parametrize("name", MODELS)
def test_the_formula(name):
    model = MODELS[name](SIZES, 3).eval()
    for weight in model.parameters():
        torch.nn.init.normal_(weight)
    ids, values = torch.randint(4, (9, 3)), torch.randn(9, 3)
    rows = ids + torch.tensor([0, 4, 11])
    f = model.embedding.weight[rows] * values[:, :, None]
    expected = model.bias + (model.linear.weight[rows, 0] * values).sum(1)
    for i, j in itertools.combinations(range(3), 2):
        own = [f[:, a].chunk(3, 1)[b] if name == "FFM" else f[:, a] for a, b in ((i, j), (j, i))]
        expected = expected + (own[0] * own[1]).sum(1)
    if name == "DeepFM":
        expected = expected + model.mlp(f.flatten(1))[:, 0]
    assert_close([model(ids, values)], [expected])


def losses(name, sparse, device, steps):
    torch.manual_seed(0)
    model = MODELS[name](SIZES, 4, widths=[1, 2, 1], mode="mean", sparse=sparse).to(device)
    optimizer = (fastrec.optim if sparse else torch.optim).Adagrad(
        model.parameters(), 0.1, eps=1e-3
    )
    ids = (torch.randint(4, (16, 4)) - torch.tensor([0, 0, 1, 0])).to(device)
    found = []
    for _ in range(steps):
        optimizer.zero_grad()
        (loss := (model(ids) - (ids[:, 0] == ids[:, 3]).float()).square().mean()).backward()
        optimizer.step()
        found.append(loss.detach())
    return torch.stack(found)


@pytest.mark.parametrize("name", MODELS)
def test_sparse_fused_steps_follow_dense_plain_ones(name, kernel):
    steps = 2 if kernel.name == "triton" else 20
    fused = losses(name, True, kernel.device, steps)
    with fastrec.use_backend("reference"):
        expected = losses(name, False, kernel.device, steps)
    torch.testing.assert_close(fused, expected, rtol=1e-3, atol=1e-6)
    assert steps == 2 or fused[-1] < fused[0]  # two steps may fall to dropout


@pytest.mark.parametrize("name", ["FM", "FFM"])
def test_no_embedding_is_kept_for_the_backward_pass(name):
    model, ids, kept = MODELS[name]([3] * 20, 8), torch.randint(3, (500, 20)), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x.numel()), lambda x: x):
        model(ids)
    assert max(kept) <= ids.numel()

import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits

import fastrec
from fastrec.data.synthetic import synthetic_clicks
from fastrec.models import PNN
from fastrec.train import train
from fastrec.train.registry import PnnSettings
from fastrec.train.tabular.build import build_model, build_trainer

PRODUCTS = ["inner", "outer", "both", "pair", "kernel"]


def losses(product, steps, device):
    data = synthetic_clicks(4000)
    torch.manual_seed(1)
    model = PNN(data.sizes, 8, [32, 16], product=product, dropout=0.1).to(device)
    optimizer = torch.optim.SGD(model.parameters(), 0.03, momentum=0.9)
    found = []
    for batch in torch.randint(len(data.train), (4, 64 if steps > 8 else 16)).repeat(steps // 4, 1):
        ids, labels = data.train.inputs[0][batch], data.train.targets[batch]
        loss = binary_cross_entropy_with_logits(model(ids.to(device)), labels.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        found.append(loss.item())
    return torch.tensor(found)


@pytest.mark.parametrize("product", PRODUCTS)
def test_fused_and_reference_models_train_alike_step_by_step(product, kernel):
    steps = 8 if kernel.name == "triton" else 60
    fused = losses(product, steps, kernel.device)
    with fastrec.use_backend("reference"):
        torch.testing.assert_close(fused, losses(product, steps, kernel.device), rtol=1e-4, atol=0)
    assert fused[-4:].mean() < fused[:4].mean()


def auc(data, product, **settings):
    """Tests the layers' own initial scales, with no batch norm, penalty or weight averaging."""
    settings |= {"batch_norm": False, "dropout": 0.1, "ema_decay": 0}
    torch.manual_seed(0)
    settings = PnnSettings(product=product or "outer", **settings)
    model = build_model(PNN, data.encoding, settings)
    if product is None:
        model.product.products.clear()
    trainer = build_trainer(model, data.encoding, settings)
    trainer.fit(data.train, data.validation)
    return trainer.scores(data.test)["auc"]


@pytest.mark.parametrize(("fields", "dim"), [(2, 4), (4, 64), (8, 16)])
def test_each_product_term_helps_from_the_first_epoch(fields, dim):
    data = synthetic_clicks(7500 * fields, fields)
    without = auc(data, None, dim=dim, epochs=1)
    for product in PRODUCTS:
        assert auc(data, product, dim=dim, epochs=1) > without + 0.01, product


def default_auc(**options):
    return train("pnn", **options).report["test"]["auc"]


def test_with_the_defaults_the_inner_product_leads_after_four_epochs():
    assert default_auc(epochs=4) > default_auc(epochs=4, inner_scale=0) + 0.01


@pytest.mark.slow
def test_with_the_defaults_each_product_leads_when_training_has_ended():
    without = default_auc(inner_scale=0)
    for product in PRODUCTS:
        assert default_auc(product=product) > without + 0.01, product


def test_any_depth_but_none():
    assert PNN([3], 2, [5])(torch.tensor([[1], [2]])).shape == (2,)
    with pytest.raises(ValueError, match=r"len\(hidden\) is 0"):
        PNN([3], 2, [])

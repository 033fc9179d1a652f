import pytest
import torch

from fastrec import nn
from tests.compare import assert_close
from tests.ops.entries import oracle_of


@pytest.mark.parametrize("product", nn.ProductLayer.PRODUCTS)
def test_product_layer_is_the_papers_first_layer(product):
    layer, f = nn.ProductLayer(5, 4, 7, product=product), torch.randn(6, 5, 4)
    total = (f[:, None] * layer.weight).sum((2, 3)) + layer.bias
    if product != "outer":
        total = total + oracle_of("ipnn")(f, layer.products["inner"].theta, squared=True)
    if product != "inner":
        total = total + oracle_of("opnn")(f, layer.products["outer"].weight)
    assert_close([layer(f)], [total.relu()])


@pytest.mark.parametrize(("fields", "dim"), [(2, 1), (3, 64), (39, 16), (200, 4)])
def test_initial_scale_holds_at_any_size(fields, dim):
    f = 0.1 * torch.randn(512, fields, dim)
    for kind in (nn.InnerProduct, nn.OuterProduct):
        assert 0.7 < kind(fields, dim, 256, input_std=0.1)(f).std() < 2
    active = nn.ProductLayer(fields, dim, 256, product="both", input_std=0.1)(f) > 0
    assert 0.35 < active.float().mean() < 0.6


@pytest.mark.parametrize(
    ("build", "kind", "message"),
    [
        (lambda: nn.InnerProduct(0, 4, 7), ValueError, "InnerProduct: fields is 0; expected"),
        (lambda: nn.OuterProduct(3, 4.5, 7), TypeError, "OuterProduct: dim is 4.5; expected"),
        (lambda: nn.ProductLayer(3, 4, 7, product="x"), ValueError, "product is 'x'; expected one"),
        (lambda: nn.ProductLayer(3, 4, 7)(torch.ones(2, 4, 3)), ValueError, r"\[batch, 3, 4\]"),
    ],
)
def test_bad_arguments_are_named(build, kind, message):
    with pytest.raises(kind, match=message):
        build()

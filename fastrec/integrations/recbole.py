"""The layers of RecBole."""

from typing import Any

from torch import Tensor

from fastrec.integrations import forwards
from fastrec.integrations.forwards import Replacement

_PNN = "recbole.model.context_aware_recommender.pnn"


def _inner_product(layer: Any, x: Any) -> Tensor | None:
    return forwards.pair_inner(x, layer.num_feature_field)


LAYERS = {
    "recbole.model.layers.BaseFactorizationMachine": Replacement("fm", forwards.fm_with_reduce_sum),
    f"{_PNN}.InnerProductLayer": Replacement("pair_inner", _inner_product),
    f"{_PNN}.OuterProductLayer": Replacement("pair_kernel", forwards.pair_kernel),
}

"""The layers of FuxiCTR."""

from typing import Any

from torch import Tensor

from fastrec import ops
from fastrec.integrations import forwards
from fastrec.integrations.forwards import Replacement, is_supported
from fastrec.ops import _pairs

_MODULE = "fuxictr.pytorch.layers.interactions.inner_product"


def _inner_product_interaction(layer: Any, x: Any) -> Tensor | None:
    output = layer._output_type
    if output in ("product_sum", "bi_interaction"):
        return forwards.fm(x, reduce=output == "product_sum")
    if output == "inner_product":
        return ops.pair_inner(x) if is_supported(x, fields=layer.triu_mask.shape[0]) else None
    if is_supported(x) and _pairs.count(x.shape[1]) == layer.triu_index.shape[1]:
        return ops.pair_product(x)
    return None


LAYERS = {
    f"{_MODULE}.InnerProductInteraction": Replacement(
        "fm or pair_inner", _inner_product_interaction
    ),
}

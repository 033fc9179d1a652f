"""The layers of torchfm."""

from typing import Any

import torch
from torch import Tensor

from fastrec import ops
from fastrec.integrations import forwards
from fastrec.integrations.forwards import Replacement


def _inner_product(layer: Any, x: Any) -> Tensor | None:
    return forwards.pair_inner(x)


def _ffm(layer: Any, ids: Any) -> Tensor | None:
    if not isinstance(ids, Tensor) or ids.dim() != 2:
        return None
    rows = ids + ids.new_tensor(layer.offsets)
    return ops.ffm(torch.stack([table(rows) for table in layer.embeddings], 1), reduce="none")


LAYERS = {
    "torchfm.layer.FactorizationMachine": Replacement("fm", forwards.fm_with_reduce_sum),
    "torchfm.layer.InnerProductNetwork": Replacement("pair_inner", _inner_product),
    "torchfm.layer.OuterProductNetwork": Replacement("pair_kernel", forwards.pair_kernel),
    "torchfm.layer.FieldAwareFactorizationMachine": Replacement("ffm", _ffm),
}

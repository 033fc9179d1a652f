"""The layers of torch-rechub."""

from typing import Any

from torch import Tensor

from fastrec import ops
from fastrec.integrations import forwards
from fastrec.integrations.forwards import Replacement, is_supported


def _ffm(layer: Any, x: Any) -> Tensor | None:
    if not is_supported(x, axes=4, fields=layer.num_fields) or x.shape[2] != layer.num_fields:
        return None
    return ops.ffm(x, reduce="dim").unsqueeze(2) if layer.reduce_sum else ops.ffm(x, reduce="none")


LAYERS = {
    "torch_rechub.basic.layers.FM": Replacement("fm", forwards.fm_with_reduce_sum),
    "torch_rechub.basic.layers.FFM": Replacement("ffm", _ffm),
}

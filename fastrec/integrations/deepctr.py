"""The layers of DeepCTR-Torch."""

from typing import Any

import torch
from torch import Tensor

from fastrec import ops
from fastrec.integrations import forwards
from fastrec.integrations.forwards import Replacement, is_supported, without_autocast

_MODULE = "deepctr_torch.layers.interaction"


def _concatenated(embeddings: Any) -> Tensor | None:
    """Joins the library's list of `[B, 1, M]` tensors, one for each field."""
    if not (isinstance(embeddings, (list, tuple)) and embeddings):
        return None
    if not is_supported(embeddings[0], fields=1):
        return None
    f = torch.cat(embeddings, 1)
    return f if f.shape[1] == len(embeddings) else None


def _fm(layer: Any, x: Any) -> Tensor | None:
    return forwards.fm(x, reduce=True)


def _bi_interaction(layer: Any, x: Any) -> Tensor | None:
    pooled = forwards.fm(x, reduce=False)
    return None if pooled is None else pooled.unsqueeze(1)


def _inner_product(layer: Any, embeddings: Any) -> Tensor | None:
    f = _concatenated(embeddings)
    if f is None:
        return None
    if layer.reduce_sum:
        return without_autocast(ops.pair_inner, f).unsqueeze(2)
    return ops.pair_product(f)


def _outer_product(layer: Any, embeddings: Any) -> Tensor | None:
    return forwards.pair_kernel(layer, _concatenated(embeddings))


LAYERS = {
    f"{_MODULE}.FM": Replacement("fm", _fm),
    f"{_MODULE}.BiInteractionPooling": Replacement("fm", _bi_interaction),
    f"{_MODULE}.InnerProductLayer": Replacement("pair_inner", _inner_product),
    f"{_MODULE}.OutterProductLayer": Replacement("pair_kernel", _outer_product),
}

"""Each known layer's forward pass on fastrec's operations.

A forward takes the layer and the original's arguments. It returns None for inputs that the
operations do not take, and the original then runs, so no call that worked before can fail.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fastrec import ops
from fastrec.ops._core.autocast import no_autocast
from fastrec.ops._core.checks import FLOATS
from fastrec.ops._core.torch_compat import any_autocast_enabled

Forward = Callable[..., Tensor | None]


def _fits(x: Any, axes: int = 3, fields: int | None = None) -> bool:
    """Also false for the proxies of `torch.fx`, which so traces the original."""
    usable = isinstance(x, Tensor) and x.dtype in FLOATS and x.dim() == axes
    return usable and (fields is None or x.shape[1] == fields)


def _joined(parts: Any) -> Tensor | None:
    """DeepCTR-Torch's list of `[B, 1, M]` as one tensor."""
    if isinstance(parts, (list, tuple)) and parts and _fits(parts[0], fields=1):
        return f if (f := torch.cat(parts, 1)).shape[1] == len(parts) else None
    return None


def _uncast(operation: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """Where the original multiplies element by element, autocast leaves its dtype alone."""
    if not any_autocast_enabled():
        return operation(*tensors)
    with no_autocast(tensors[0].device.type):
        return operation(*tensors)


def _fm(x: Any, reduce: bool) -> Tensor | None:
    if not _fits(x):
        return None
    return ops.fm(x).unsqueeze(1) if reduce else ops.fm(x, reduce=False)


def _pair_inner(x: Any, fields: int | None = None) -> Tensor | None:
    return _uncast(ops.pair_inner, x) if _fits(x, fields=fields) else None


def _pair_kernel(layer: Any, x: Any) -> Tensor | None:
    kernel = layer.kernel
    if not _fits(x) or x.shape[1] * (x.shape[1] - 1) != 2 * kernel.shape[-2]:
        return None
    if x.dtype != kernel.dtype:
        dtype = torch.promote_types(x.dtype, kernel.dtype)
        x, kernel = x.to(dtype), kernel.to(dtype)
    return _uncast(ops.pair_kernel, x, kernel)


def _deepctr_inner(layer: Any, parts: Any) -> Tensor | None:
    if (f := _joined(parts)) is None:
        return None
    return _uncast(ops.pair_inner, f).unsqueeze(2) if layer.reduce_sum else ops.pair_product(f)


def _fuxictr(layer: Any, x: Any) -> Tensor | None:
    kind = layer._output_type
    if kind in ("product_sum", "bi_interaction"):
        return _fm(x, kind == "product_sum")
    if kind == "inner_product":
        return ops.pair_inner(x) if _fits(x, fields=layer.triu_mask.shape[0]) else None
    whole = _fits(x) and x.shape[1] * (x.shape[1] - 1) == 2 * layer.triu_index.shape[1]
    return ops.pair_product(x) if whole else None


def _rechub_ffm(layer: Any, x: Any) -> Tensor | None:
    if not _fits(x, 4, layer.num_fields) or x.shape[2] != layer.num_fields:
        return None
    return ops.ffm(x, reduce="dim").unsqueeze(2) if layer.reduce_sum else ops.ffm(x, reduce="none")


def _torchfm_ffm(layer: Any, ids: Any) -> Tensor | None:
    if not isinstance(ids, Tensor) or ids.dim() != 2:
        return None
    rows = ids + ids.new_tensor(layer.offsets)
    return ops.ffm(torch.stack([table(rows) for table in layer.embeddings], 1), reduce="none")


def _dlrm(layer: Any, dense: Any, sparse: Any) -> Tensor | None:
    if layer.F <= 0 or not _fits(dense, 2) or not _fits(sparse, fields=layer.F):
        return None
    return torch.cat([dense, ops.pair_inner(torch.cat([dense.unsqueeze(1), sparse], 1))], 1)


def _unsqueezed(x: Tensor | None) -> Tensor | None:
    return None if x is None else x.unsqueeze(1)


def _fm_by_setting(layer: Any, x: Any) -> Tensor | None:
    return _fm(x, layer.reduce_sum)


_DEEPCTR = "deepctr_torch.layers.interaction"
_RECBOLE_PNN = "recbole.model.context_aware_recommender.pnn"

# By the full name of the class that defines `forward`: the operation used, and the new forward.
KNOWN: dict[str, tuple[str, Forward]] = {
    f"{_DEEPCTR}.FM": ("fm", lambda _, x: _fm(x, True)),
    f"{_DEEPCTR}.BiInteractionPooling": ("fm", lambda _, x: _unsqueezed(_fm(x, False))),
    f"{_DEEPCTR}.InnerProductLayer": ("pair_inner", _deepctr_inner),
    f"{_DEEPCTR}.OutterProductLayer": ("pair_kernel", lambda m, x: _pair_kernel(m, _joined(x))),
    "fuxictr.pytorch.layers.interactions.inner_product.InnerProductInteraction": (
        "fm or pair_inner",
        _fuxictr,
    ),
    "recbole.model.layers.BaseFactorizationMachine": ("fm", _fm_by_setting),
    f"{_RECBOLE_PNN}.InnerProductLayer": (
        "pair_inner",
        lambda m, x: _pair_inner(x, m.num_feature_field),
    ),
    f"{_RECBOLE_PNN}.OuterProductLayer": ("pair_kernel", _pair_kernel),
    "torch_rechub.basic.layers.FM": ("fm", _fm_by_setting),
    "torch_rechub.basic.layers.FFM": ("ffm", _rechub_ffm),
    "torchfm.layer.FactorizationMachine": ("fm", _fm_by_setting),
    "torchfm.layer.InnerProductNetwork": ("pair_inner", lambda _, x: _pair_inner(x)),
    "torchfm.layer.OuterProductNetwork": ("pair_kernel", _pair_kernel),
    "torchfm.layer.FieldAwareFactorizationMachine": ("ffm", _torchfm_ffm),
    "torchrec.models.dlrm.InteractionArch": ("pair_inner", _dlrm),
}

LOOKALIKES = {
    "torchrec.modules.deepfm.FactorizationMachine": "its formula is not the pairwise one",
}

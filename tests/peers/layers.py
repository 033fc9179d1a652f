"""Every layer that `accelerate` knows, built by its own library, with inputs for it."""

import sys
import types
from functools import partial

import pytest
import torch

# Importing DeepCTR-Torch would otherwise ask the network for its newest version.
sys.modules["deepctr_torch.utils"] = types.SimpleNamespace(check_version=lambda _: None)

from deepctr_torch import layers as deepctr  # noqa: E402
from fuxictr.pytorch.layers import InnerProductInteraction  # noqa: E402
from recbole.model.context_aware_recommender import pnn as recbole  # noqa: E402
from recbole.model.layers import BaseFactorizationMachine  # noqa: E402
from torch_rechub.basic import layers as rechub  # noqa: E402
from torchfm import layer as torchfm  # noqa: E402

# TorchRec loads FBGEMM, whose binaries suit one release of torch. With any other release TorchRec
# is left out, and `make test-peers` runs its tests a second time on the release that suits it.
FBGEMM_TORCH = "2.14"
HAS_TORCHREC = torch.__version__.startswith(f"{FBGEMM_TORCH}.")
needs_torchrec = pytest.mark.skipif(not HAS_TORCHREC, reason=f"FBGEMM needs torch {FBGEMM_TORCH}")

IDS = 20  # for each field of torchfm's field-aware layer


def _floats(*shape):
    return torch.randn(shape, requires_grad=True)


def layers(fields, dim):
    """By library and name: a function that makes the layer, and one for inputs of a batch size."""

    def stacked(batch):
        return (_floats(batch, fields, dim),)

    def listed(batch):
        return ([_floats(batch, 1, dim) for _ in range(fields)],)

    def crossed(batch):
        return (_floats(batch, fields, fields, dim),)

    def ids(batch):
        return (torch.randint(IDS, (batch, fields)),)

    def dense_and_sparse(batch):
        return _floats(batch, dim), _floats(batch, fields - 1, dim)

    def both(library, kind, inputs, *args):
        return {
            (library, f"{kind.__name__}{suffix}"): (partial(kind, *args, reduce_sum=reduce), inputs)
            for reduce, suffix in ((True, ""), (False, ", unreduced"))
        }

    def kernels(library, kind, inputs):
        return {
            (library, f"{kind.__name__}, {name}"): (partial(kind, fields, dim, name), inputs)
            for name in ("mat", "vec", "num")
        }

    outputs = ("product_sum", "bi_interaction", "inner_product", "elementwise_product")
    known = {
        ("DeepCTR-Torch", "FM"): (deepctr.FM, stacked),
        ("DeepCTR-Torch", "BiInteractionPooling"): (deepctr.BiInteractionPooling, stacked),
        **both("DeepCTR-Torch", deepctr.InnerProductLayer, listed),
        **kernels("DeepCTR-Torch", deepctr.OutterProductLayer, listed),
        **{("FuxiCTR", x): (partial(InnerProductInteraction, fields, x), stacked) for x in outputs},
        **both("RecBole", BaseFactorizationMachine, stacked),
        ("RecBole", "InnerProductLayer"): (
            partial(recbole.InnerProductLayer, fields, "cpu"),
            stacked,
        ),
        ("RecBole", "OuterProductLayer"): (
            partial(recbole.OuterProductLayer, fields, dim, "cpu"),
            stacked,
        ),
        **both("torch-rechub", rechub.FM, stacked),
        **both("torch-rechub", rechub.FFM, crossed, fields),
        **both("torchfm", torchfm.FactorizationMachine, stacked),
        ("torchfm", "InnerProductNetwork"): (torchfm.InnerProductNetwork, stacked),
        **kernels("torchfm", torchfm.OuterProductNetwork, stacked),
        ("torchfm", "FieldAwareFactorizationMachine"): (
            partial(torchfm.FieldAwareFactorizationMachine, [IDS] * fields, dim),
            ids,
        ),
    }
    if HAS_TORCHREC:
        from torchrec.models.dlrm import InteractionArch

        interaction = partial(InteractionArch, fields - 1)
        known["TorchRec", "InteractionArch"] = (interaction, dense_and_sparse)
    return known

"""The layers of TorchRec."""

from typing import Any

import torch
from torch import Tensor

from fastrec import ops
from fastrec.integrations.forwards import Replacement, is_supported


def _dlrm_interaction(layer: Any, dense: Any, sparse: Any) -> Tensor | None:
    if layer.F <= 0 or not is_supported(dense, axes=2) or not is_supported(sparse, fields=layer.F):
        return None
    fields = torch.cat([dense.unsqueeze(1), sparse], 1)  # The dense vector counts as field 0.
    return torch.cat([dense, ops.pair_inner(fields)], 1)


LAYERS = {"torchrec.models.dlrm.InteractionArch": Replacement("pair_inner", _dlrm_interaction)}

# Layers whose names suggest one of fastrec's operations, with the reason why each is left alone.
LOOKALIKES = {
    "torchrec.modules.deepfm.FactorizationMachine": "its formula is not the pairwise one",
}

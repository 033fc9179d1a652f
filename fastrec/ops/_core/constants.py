"""Tensors of indices that are made once for each device, and then kept."""

import numpy as np
import torch
from torch import Tensor

from fastrec.backend.threads import in_new_thread


def lasting_tensor(values: np.ndarray, device: torch.device) -> Tensor:
    """Returns the values on the device, as a tensor that any later call may use.

    It is no inference tensor, and it is not in the memory pool of a CUDA graph, whose owner refuses
    a tensor that outlives the call.
    """
    if device.type == "cpu":
        with torch.inference_mode(False):
            return torch.from_numpy(values)
    return in_new_thread(lambda: torch.from_numpy(values).to(device))

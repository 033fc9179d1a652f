"""Refuses a model that the machine could not hold, before any of it is allocated."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import torch
from torch import nn

from fastrec.train.settings import SettingError

# Of each trained weight: itself, the optimizer's two averages, its own average, and its best.
COPIES = 5
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")

Model = TypeVar("Model", bound=nn.Module)


def memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with contextlib.suppress(OSError, ValueError):  # there is none, or it reads "max"
        total = min(total, int(_CONTAINER_LIMIT.read_text()))
    return total


def built_if_it_fits(build: Callable[[], Model], device: torch.device, hint: str) -> Model:
    with torch.device("meta"):
        weights = list(build().parameters())
    needed = sum(x.nbytes * (COPIES if x.requires_grad else 2) for x in weights)
    if needed > (most := memory(device)):
        raise SettingError(
            f"a model of {sum(x.numel() for x in weights):,} weights takes {needed / 1e9:,.1f} GB "
            f"to train, but {device} has {most / 1e9:,.1f} GB; {hint}"
        )
    return build().to(device)

"""The memory check: refuses a model that is too large to train, before any of it is allocated.

tests/train/test_peak_memory.py compares the estimate with the measured peak of real runs.
"""

import contextlib
import os
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from fastrec.data.messages import plural
from fastrec.nn import FieldEmbedding
from fastrec.train.distributed import is_initialized, sparse_tables
from fastrec.train.options import SettingError

# A kernel's workspace, for packed weights and partial gradients, in copies of its dense weight.
WORKSPACE_COPIES = 2
# For each id of a field: its entry in the saved vocabulary, and the linear baseline's state.
BYTES_PER_ID = 80
# The libraries' code, and what they allocate on first use.
LIBRARY_BYTES = 250_000_000

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_PAGE_COUNTS = Path("/proc/self/statm")


def total_memory(device: torch.device) -> int:
    """Returns the size in bytes of the GPU's memory, or else the machine's or container's."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with contextlib.suppress(OSError, ValueError):  # no such file, or it reads "max"
        total = min(total, int(_CONTAINER_LIMIT.read_text()))
    return total


def _memory_in_use() -> int:
    """Returns this process's resident bytes, less mapped files, which the system can drop."""
    try:
        _, resident, mapped, *_ = map(int, _PAGE_COUNTS.read_text().split())
    except OSError:
        return 0
    return (resident - mapped) * os.sysconf("SC_PAGE_SIZE")


def peak_memory(model: nn.Module, device: torch.device, optimizer_states: int = 2) -> int:
    """Estimates the most bytes in use on `device` while `model` is trained and saved.

    The model is on the meta device. The optimizer keeps `optimizer_states` tensors for each weight.
    """
    sparse = set(sparse_tables(model).values())
    # A weight that two modules share has two entries in a state_dict.
    entries = Counter(weight for _, weight in model.named_parameters(remove_duplicate=False))
    on_device = on_host = largest_dense = 0
    for weight, count in entries.items():
        copies = 1
        if weight.requires_grad:
            copies += 1 + optimizer_states  # its EMA, and the optimizer's state
        if weight.requires_grad and weight not in sparse:
            # Its gradient, and DistributedDataParallel's bucket for it.
            copies += 2 if is_initialized() else 1
            largest_dense = max(largest_dense, weight.nbytes)
        on_device += copies * weight.nbytes
        # The best epoch's weights hold every entry, and saving copies the repeated ones again.
        on_host += (count + count - 1) * weight.nbytes
    on_device += WORKSPACE_COPIES * largest_dense
    if device.type == "cuda":
        return torch.cuda.memory_allocated(device) + on_device
    tables = [module for module in model.modules() if isinstance(module, FieldEmbedding)]
    on_host += BYTES_PER_ID * max((sum(table.sizes) for table in tables), default=0)
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", 1))  # torchrun's, on this machine
    return processes * (_memory_in_use() + LIBRARY_BYTES + on_device + on_host)


_INITIALISERS = ("normal_", "uniform_", "kaiming_uniform_", "normalize")


class _Uninitialised(TorchFunctionMode):
    """Skips the functions that give weights their first values.

    On the meta device they compute nothing, but they import the compiler, which takes a second.
    """

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "") in _INITIALISERS:
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs)


def build_with_memory_check[Model: nn.Module](
    build: Callable[[], Model], device: torch.device, hint: str, optimizer_states: int = 2
) -> Model:
    """Builds the model on `device`, or raises `SettingError`, ending with `hint`, if it is
    too large."""
    with torch.device("meta"), _Uninitialised():
        model = build()
    needed, available = peak_memory(model, device, optimizer_states), total_memory(device)
    if needed > available:
        weights = plural(sum(weight.numel() for weight in model.parameters()), "weight")
        raise SettingError(
            f"a model of {weights} takes {needed / 1e9:,.1f} GB to train, but {device} has "
            f"{available / 1e9:,.1f} GB; {hint}"
        )
    return build().to(device)

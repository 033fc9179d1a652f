"""Which kernels run: the instruction sets on offer, and the override for tests and comparisons."""

import contextlib
import importlib
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch

from fastrec.backend import gpu

try:
    _extension = importlib.import_module("fastrec._C")
    _instruction_sets: dict[str, Any] = _extension.instruction_sets
    _load_error = ""
except ImportError as error:
    _instruction_sets = {}
    _load_error = str(error)

_warned_gpus: set[int] = set()


class _CurrentBackends:
    """The back ends in use. They are attributes of one object, for `torch.compile` to guard on."""

    cpu: str  # an instruction set, "triton" or "reference"
    cuda: str  # "triton", for each GPU that it can serve, or "reference"
    kernels: Any  # the module of C++ kernels if `cpu` is an instruction set, and None otherwise
    warn_on_cpu: bool  # whether the next call on the CPU must say that the extension is missing


current = _CurrentBackends()


def backends() -> list[str]:
    """Returns the names that `use_backend` takes here. The first is the default on the CPU.

    >>> backends()[-1]
    'reference'
    """
    return [*_instruction_sets, *(["triton"] if gpu.is_interpreted() else []), "reference"]


def _choose(name: str | None) -> None:
    if name is not None and name not in backends():
        raise ValueError(
            f"fastrec has no back end {name!r} on this machine; expected one of {backends()} "
            "('triton' runs on CPU tensors only under TRITON_INTERPRET=1)"
        )
    current.cpu = name or next(iter(_instruction_sets), "reference")
    current.cuda = "reference" if name == "reference" else "triton"
    current.kernels = _instruction_sets.get(current.cpu)
    current.warn_on_cpu = name is None and not _instruction_sets


@contextlib.contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Runs every operation, in all threads, on one of `backends()` while the block lasts.

    >>> with use_backend("reference"):
    ...     current.cpu
    'reference'
    """
    before = vars(current).copy()
    _choose(name)
    try:
        yield
    finally:
        vars(current).update(before)


def warn_once_on_cpu() -> None:
    """Warns that the slow formulas stand in for the C++ kernels, unless they were asked for."""
    if current.warn_on_cpu:
        current.warn_on_cpu = False
        reason = f"its C++ extension did not load ({_load_error})"
        warnings.warn(f"fastrec uses plain PyTorch formulas, since {reason}", stacklevel=5)


def triton_serves(index: int) -> bool:
    """Whether Triton can serve the GPU of this index. The first answer of no gives a warning."""
    reason = gpu.obstacle(index)
    if reason and index not in _warned_gpus:
        _warned_gpus.add(index)
        where = f"cuda:{index} ({gpu.card(index).name})"
        message = f"fastrec uses plain PyTorch formulas on {where}, since {reason}"
        warnings.warn(message, stacklevel=5)
    return reason is None


def empty_table(shape: Sequence[int], device: Any, dtype: torch.dtype | None) -> torch.Tensor:
    """Allocates an embedding table on huge pages, where random rows cause fewer TLB misses."""
    table = torch.empty(shape, device=device, dtype=dtype)
    if _instruction_sets and table.is_cpu and type(table) is torch.Tensor:
        _extension.prefer_huge_pages(table.data_ptr(), table.nbytes)
    return table


def describe(gpus: Iterable[int] | None = None) -> dict[str, str]:
    """Returns the back ends in use, as `fastrec info` prints them: by default for all GPUs."""
    cpu = {"reference": "PyTorch formulas", "triton": "Triton's interpreter"}.get(current.cpu)
    found = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
    on_gpus = dict.fromkeys(_describe_gpu(index) for index in (found if gpus is None else gpus))
    return {
        "CPU back end": (cpu or "C++ kernels") + (f" ({_load_error})" if _load_error else ""),
        "instruction set": "none" if cpu else current.cpu,
        "threads": str(torch.get_num_threads()),
        "GPU back end": "; ".join(on_gpus) or ("not used" if found else "no GPU found"),
    }


def _describe_gpu(index: int) -> str:
    name = gpu.card(index).name
    reason = "they were asked for" if current.cuda == "reference" else gpu.obstacle(index)
    return f"PyTorch formulas on {name}, since {reason}" if reason else f"Triton on {name}"


_choose(os.environ.get("FASTREC_BACKEND") or None)

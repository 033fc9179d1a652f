"""Which kernels run: the instruction sets on offer, and the override for tests and comparisons."""

import contextlib
import importlib
import importlib.util
import os
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import torch

try:
    _extension = importlib.import_module("fastrec._C")
    _instruction_sets: dict[str, Any] = _extension.instruction_sets
    _load_error = ""
except ImportError as error:
    _instruction_sets = {}
    _load_error = str(error)

_HAS_TRITON = importlib.util.find_spec("triton") is not None


class _CurrentBackends:
    """The back ends in use. They are attributes of one object, for `torch.compile` to guard on."""

    cpu: str  # an instruction set, "triton" or "reference"
    cuda: str  # "triton" or "reference"
    kernels: Any  # the module of C++ kernels if `cpu` is an instruction set, and None otherwise
    warn: dict[str, str]  # by device type, why the first call there must give a warning


current = _CurrentBackends()


def backends() -> list[str]:
    """Returns the names that `use_backend` takes here. The first is the default on the CPU.

    >>> backends()[-1]
    'reference'
    """
    interpreted = _HAS_TRITON and os.environ.get("TRITON_INTERPRET") == "1"
    return [*_instruction_sets, *(["triton"] if interpreted else []), "reference"]


def _choose(name: str | None) -> None:
    if name is not None and name not in backends():
        raise ValueError(
            f"fastrec has no back end {name!r} on this machine; expected one of {backends()} "
            "('triton' runs on CPU tensors only under TRITON_INTERPRET=1)"
        )
    current.cpu = name or next(iter(_instruction_sets), "reference")
    current.cuda = "triton" if _HAS_TRITON and name != "reference" else "reference"
    current.kernels = _instruction_sets.get(current.cpu)
    current.warn = {}
    if name is None and not _instruction_sets:
        current.warn["cpu"] = f"its C++ extension did not load ({_load_error})"
    if name is None and not _HAS_TRITON:
        current.warn["cuda"] = "Triton is not installed"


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


def warn_once(device_type: str) -> None:
    """Warns that the slow formulas stand in for kernels that were expected on this device."""
    if reason := current.warn.pop(device_type, None):
        warnings.warn(f"fastrec uses plain PyTorch formulas, since {reason}", stacklevel=5)


def empty_table(shape: Sequence[int], device: Any, dtype: torch.dtype | None) -> torch.Tensor:
    """Allocates an embedding table on huge pages, where random rows cause fewer TLB misses."""
    table = torch.empty(shape, device=device, dtype=dtype)
    if _instruction_sets and table.is_cpu and type(table) is torch.Tensor:
        _extension.prefer_huge_pages(table.data_ptr(), table.nbytes)
    return table


def describe() -> dict[str, str]:
    """Returns the back ends in use, as `fastrec info` prints them."""
    cpu = {"reference": "PyTorch formulas", "triton": "Triton's interpreter"}.get(current.cpu)
    gpu = "no GPU found"
    if torch.cuda.is_available():
        runner = "Triton" if current.cuda == "triton" else "PyTorch formulas"
        gpu = f"{runner} on {torch.cuda.get_device_name()}"
    return {
        "CPU back end": (cpu or "C++ kernels") + (f" ({_load_error})" if _load_error else ""),
        "instruction set": "none" if cpu else current.cpu,
        "threads": str(torch.get_num_threads()),
        "GPU back end": gpu,
    }


_choose(os.environ.get("FASTREC_BACKEND") or None)

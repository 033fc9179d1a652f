"""Decides once for each GPU whether Triton's kernels can serve it."""

import functools
import importlib
import importlib.util
import os
from typing import NamedTuple

import torch

from fastrec.backend.threads import in_new_thread

HAS_TRITON = importlib.util.find_spec("triton") is not None
MIN_TRITON = (3, 6)
MIN_CAPABILITY = (8, 0)  # Triton has no tensor-core products for older cards.


class Card(NamedTuple):
    name: str
    capability: tuple[int, int]
    is_amd: bool

    @property
    def has_fast_bf16x6(self) -> bool:
        """Whether six bfloat16 products take less time than one on the float32 units.

        They do on the A100, H100 and B200 families. Consumer and workstation cards, which are
        sm_86, sm_89 and sm_120, have far fewer tensor cores for each float32 unit.
        """
        return self.capability == (8, 0) or self.capability[0] in (9, 10)


@functools.cache
def card(index: int) -> Card:
    """Describes the GPU of this index."""
    found = torch.cuda.get_device_properties(index)
    return Card(found.name, (found.major, found.minor), is_amd=torch.version.hip is not None)


def card_of(tensor: torch.Tensor) -> Card | None:
    """Describes the tensor's GPU, or returns None for a tensor that is on none.

    Every rule that depends on the card calls this as `gpu.card_of`, so that a test can replace it.
    """
    return card(tensor.device.index) if tensor.is_cuda else None


def host_sets_the_pace(tensor: torch.Tensor, work: int, limit: int) -> bool:
    """Whether a call on a GPU is so small that launching its kernels takes longer than they run.

    Every rule that gives a small batch a route with fewer or cheaper launches asks here.
    """
    return work < limit and tensor.is_cuda


def has_slow_float32_products(tensor: torch.Tensor) -> bool:
    """Whether our products of such tensors, as bf16x6, have a lower peak than cuBLAS's."""
    found = card_of(tensor)
    return found is not None and tensor.dtype == torch.float32 and not found.has_fast_bf16x6


def needs_narrow_products(tensor: torch.Tensor) -> bool:
    """Whether wide tiles of bf16x6 would not fit the card.

    On the B200 family, each of the six products gets its own part of 512 columns of tensor memory.
    """
    found = card_of(tensor)
    return found is not None and tensor.dtype == torch.float32 and found.capability[0] in (10, 11)


def is_interpreted() -> bool:
    return HAS_TRITON and os.environ.get("TRITON_INTERPRET") == "1"


def card_obstacle(found: Card) -> str | None:
    """Returns why the kernels are not for this kind of card, or None if they are."""
    if found.is_amd:
        return "its Triton kernels are written for NVIDIA cards, and this torch is for ROCm"
    if found.capability < MIN_CAPABILITY:
        major, minor = found.capability
        return f"its Triton kernels need sm_80 or later, and this card is sm_{major}{minor}"
    return None


@functools.cache
def obstacle(index: int) -> str | None:
    """Returns why Triton cannot serve the GPU of this index, or None if it can."""
    if not HAS_TRITON:
        return "Triton is not installed"
    return card_obstacle(card(index)) or in_new_thread(_try_triton, index)


def _try_triton(index: int) -> str | None:
    """Builds and runs one tiny kernel, which takes a C compiler, Python's headers and a driver."""
    try:
        version = importlib.import_module("triton").__version__
        if tuple(map(int, version.split(".")[:2])) < MIN_TRITON:
            return f"its kernels need Triton 3.6 or later, and this is {version}"
        importlib.import_module("fastrec.backend.probe").run(index)
    except Exception as error:  # Triton and the tools that it calls raise errors of many types.
        return f"Triton cannot build and run a kernel here ({last_line(error)})"
    return None


def last_line(error: BaseException) -> str:
    """Sums up an error whose message may quote a whole kernel before it gives the cause."""
    lines = str(error).strip().splitlines() or [""]
    return f"{type(error).__name__}: {lines[-1].strip()}"

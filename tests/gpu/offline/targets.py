"""The cards that kernels are built for, and the patches that make CPU tensors pass for theirs."""

from typing import NamedTuple

import torch
import triton
from triton.backends.compiler import GPUTarget

from fastrec.backend import current, gpu, probe
from fastrec.backend.gpu import Card
from fastrec.ops._core.backends import Backends
from fastrec.ops._core.operation import Operation
from tests.conftest import operation_classes

KB = 1024


class Target(NamedTuple):
    name: str
    card: Card
    shared_limit: int = 0  # bytes for one program, on a card that must get kernels

    @property
    def gets_kernels(self):
        """Whether fastrec is expected to use Triton here. Its own decision is held against this."""
        return self.shared_limit > 0


TARGETS = {
    target.name: target
    for target in (
        Target("sm_75", Card("T4", (7, 5), is_amd=False)),
        Target("sm_80", Card("A100", (8, 0), is_amd=False), 163 * KB),
        Target("sm_89", Card("RTX 4090", (8, 9), is_amd=False), 99 * KB),
        Target("sm_90", Card("H100", (9, 0), is_amd=False), 227 * KB),
        Target("sm_100", Card("B200", (10, 0), is_amd=False), 227 * KB),
        Target("sm_120", Card("RTX 5090", (12, 0), is_amd=False), 99 * KB),
        Target("gfx942", Card("MI300X", (9, 4), is_amd=True)),
    )
}


class OfflineDriver:
    """Answers what Triton asks of a driver before it compiles."""

    def __init__(self, target):
        self.target = target

    def get_current_target(self):
        if self.target.card.is_amd:
            return GPUTarget("hip", self.target.name, 64)
        major, minor = self.target.card.capability
        return GPUTarget("cuda", 10 * major + minor, 32)

    def get_current_device(self):
        return self.target.name  # Triton caches compiled kernels by device.

    def get_current_stream(self, device):
        return 0


class OnFirstGpu:
    """Shows a CPU tensor to the choice of a back end as one on `cuda:0`."""

    is_cpu, is_cuda, device = False, True, torch.device("cuda", 0)

    def __init__(self, tensor):
        self._tensor = tensor

    def __getattr__(self, name):
        return getattr(self._tensor, name)


def pretend(target):
    """Makes fastrec and Triton decide as they would on the target, for the rest of this process."""
    triton.runtime.driver.set_active(OfflineDriver(target))
    gpu.card = gpu.card_of = lambda _: target.card
    probe.run = lambda index: None
    has_kernel = Backends.has_kernel
    Backends.has_kernel = lambda backends, tensor: has_kernel(backends, OnFirstGpu(tensor))
    current.cpu, current.cuda, current.kernels = "triton", "triton", None
    # The cases have small batches, which must build the kernels that a large one would launch.
    for kind in (Operation, *operation_classes()):
        kind.prefers_torch = lambda operation, args: False

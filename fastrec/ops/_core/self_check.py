"""Makes each newly compiled Triton kernel prove itself, and gives way to the formula if it fails.

Triton builds a kernel for each model's sizes, and its compilers have known faults. So after a call
that launched a new build, the same launcher runs a trial: a few rows of synthetic values with the
call's sizes, dtypes and strides, which are held against the formula in float64 on the CPU.
"""

import importlib
import threading
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from fastrec.backend import gpu
from fastrec.backend.threads import in_new_thread
from fastrec.ops._core.torch_compat import capturing_cuda_graph


class KernelFault(RuntimeError):
    """A kernel could not be built or loaded, or its trial disagreed with the formula."""


class _NewBuilds(threading.local):
    """The builds that this thread's present call has launched, and that have passed no trial."""

    def __init__(self) -> None:
        self.builds: list[Any] = []


_new = _NewBuilds()
_proven_builds: set[Any] = set()
ALL_CHECKS: list["SelfCheck"] = []


def builds_are_compiled(tensor: Tensor) -> bool:
    """Whether kernels on this tensor go through a compiler. On the CPU they are interpreted."""
    return tensor.is_cuda


def note_launch(build: Any) -> None:
    """Records that a compiled kernel has been launched."""
    if build not in _proven_builds:
        _new.builds.append(build)


class SelfCheck:
    """Holds the devices on which one operation's kernels have failed."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.failed: set[torch.device] = set()
        ALL_CHECKS.append(self)

    def allows(self, tensor: Tensor) -> bool:
        return not self.failed or tensor.device not in self.failed

    def run(
        self, arguments: tuple[Any, ...], launch: Callable[[], Any], trial: Callable[[Any], None]
    ) -> bool:
        """Calls `launch`, and then `trial` with its result if it has launched a new build.

        Returns False if the caller must use the formula. `arguments` starts with a tensor.
        """
        if not self.allows(arguments[0]):
            return False
        new_builds = _new.builds
        new_builds.clear()
        try:
            launched = launch()
        except KernelFault as fault:
            self._give_up(arguments, fault)
            return False
        # Nothing may wait for the GPU during a capture, so the trial is left to a later call.
        is_due = new_builds and not capturing_cuda_graph()
        if is_due and self.passes(arguments, lambda: trial(launched)):
            _proven_builds.update(new_builds)
        return self.allows(arguments[0])

    def passes(self, arguments: tuple[Any, ...], trial: Callable[[], None]) -> bool:
        """Runs a trial, which raises if it fails. One that finds no memory is left for later."""

        def run_trial() -> None:
            with torch.cuda.device_of(arguments[0]), torch.no_grad():
                trial()

        try:
            in_new_thread(run_trial)
        except torch.OutOfMemoryError:
            return False
        except KernelFault as fault:
            self._give_up(arguments, fault)
        except Exception as error:  # A wrong kernel's output can break whatever reads it.
            self._give_up(arguments, KernelFault(f"its trial failed ({gpu.last_line(error)})"))
        return self.allows(arguments[0])

    def _give_up(self, arguments: tuple[Any, ...], fault: KernelFault) -> None:
        device = arguments[0].device
        if device in self.failed:  # Another thread has got here first.
            return
        self.failed.add(device)
        where = gpu.card(device.index).name if device.type == "cuda" else "Triton's interpreter"
        warnings.warn(
            f"fastrec uses the plain PyTorch formula for {self.name} on {device} from now on, "
            f"since {fault}. Results stay right, but take longer. Please report this message: "
            f"{where}, torch {torch.__version__}, "
            f"Triton {importlib.import_module('triton').__version__}, "
            f"arguments {_describe(arguments)}",
            RuntimeWarning,
            stacklevel=1,
        )


def _describe(arguments: Iterable[Any]) -> str:
    return "; ".join(
        f"{x.dtype} {list(x.shape)} with strides {x.stride()}" if isinstance(x, Tensor) else repr(x)
        for x in arguments
    )

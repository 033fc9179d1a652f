"""Chooses the back end for a tensor: C++, Triton, or neither, which means the reference formula."""

import functools
import importlib
import importlib.util
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from fastrec import backend
from fastrec.backend import current
from fastrec.ops._core.self_check import SelfCheck
from fastrec.ops._core.torch_compat import current_cuda_device, transform_active


def uses_cpp(tensor: Tensor) -> bool:
    """Whether the kernels for this tensor are the C++ ones. Otherwise they are Triton's."""
    return tensor.is_cpu and current.kernels is not None


def wants_gpu_speed(tensor: Tensor) -> bool:
    """Whether the tensor is on a GPU, and neither the user nor a transform wants the formula."""
    return tensor.is_cuda and current.cuda == "triton" and not transform_active()


def _triton_serves(index: int) -> bool:
    if is_compiling():
        from fastrec.backend import traced

        return traced.triton_serves(index)
    return backend.triton_serves(index)


class Backends:
    """The launchers of one operation, in the modules `cpu` and `gpu` of its package.

    Either module may be missing, and the formula then serves in its place. `gpu` imports Triton, so
    it is only imported on first use.
    """

    def __init__(self, package: str) -> None:
        self.package = package
        self.self_check = SelfCheck(package.rpartition(".")[2])
        self.has_cpu = importlib.util.find_spec(f"{package}.cpu") is not None
        self.has_gpu = importlib.util.find_spec(f"{package}.gpu") is not None

    @functools.cached_property
    def cpu(self) -> ModuleType:
        return self._import("cpu", exists=self.has_cpu)

    @functools.cached_property
    def gpu(self) -> ModuleType:
        return self._import("gpu", exists=self.has_gpu)

    def _import(self, name: str, exists: bool) -> ModuleType:
        if not exists:  # Only a direct call of a registered operator gets this far.
            raise RuntimeError(f"{self.package} has no {name} kernel; call its function instead")
        return importlib.import_module(f"{self.package}.{name}")

    def has_kernel(self, tensor: Tensor) -> bool:
        """Whether a kernel serves a call on tensors of this one's device and dtype."""
        if tensor.is_cpu:
            chosen = current.cpu
            if chosen == "reference" and not is_compiling():
                backend.warn_once_on_cpu()
        elif tensor.is_cuda and current.cuda == "triton" and _triton_serves(tensor.device.index):
            chosen = "triton"
        else:
            chosen = "reference"
        if chosen == "reference":
            return False
        if transform_active():
            return False
        if chosen == "triton":
            return self.has_gpu and tensor.dtype != torch.float64 and self.self_check.allows(tensor)
        return self.has_cpu


def launch_on(tensor: Tensor, launcher: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    """Calls a launcher with the tensor's GPU, if it has one, as the current device."""
    if tensor.is_cpu or tensor.get_device() == current_cuda_device():
        return launcher(*arguments, **named)
    with torch.cuda.device_of(tensor):
        return launcher(*arguments, **named)

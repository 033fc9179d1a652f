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
from fastrec.ops._core.torch_compat import current_cuda_device, transform_active


def uses_cpp(tensor: Tensor) -> bool:
    """Whether the kernels for this tensor are the C++ ones. Otherwise they are Triton's."""
    return tensor.is_cpu and current.kernels is not None


class Backends:
    """The launchers of one operation, in the modules `cpu` and `gpu` of its package.

    Either module may be missing, and the formula then serves in its place. `gpu` imports Triton, so
    it is only imported on first use.
    """

    def __init__(self, package: str) -> None:
        self.package = package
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
        elif tensor.is_cuda:
            chosen = current.cuda
        else:
            chosen = "reference"
        if chosen == "reference":
            if not is_compiling():
                backend.warn_once(tensor.device.type)
            return False
        if transform_active():
            return False
        if chosen == "triton":
            return self.has_gpu and tensor.dtype != torch.float64
        return self.has_cpu

    def launchers(self, tensor: Tensor) -> ModuleType:
        """Returns the module `cpu` or `gpu`, for a tensor that has a kernel."""
        return self.cpu if uses_cpp(tensor) else self.gpu


def launch_on(tensor: Tensor, launcher: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a launcher with the tensor's GPU, if it has one, as the current device."""
    if tensor.is_cpu or tensor.get_device() == current_cuda_device():
        return launcher(*arguments)
    with torch.cuda.device_of(tensor):
        return launcher(*arguments)

"""Starts Triton kernels, in a fraction of the host time that Triton's own dispatch takes.

Up to batches of some thousands, the host and not the GPU sets the pace. So Triton is asked once
for each specialisation, and the compiled kernel is then started directly.
"""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops._core.torch_compat import current_cuda_device, current_cuda_stream

INTERPRETED = triton.knobs.runtime.interpret
# Without a limit of registers, the assembler spills a few bytes to reach a rounder count.
OPTIONS = {"maxnreg": 255, "enable_fp_fusion": True}


class Launch(NamedTuple):
    run: Any  # Triton's launcher
    programs: int
    handle: Any  # the loaded kernel
    metadata: Any
    values: list[Any]  # of all parameters, with an address for each tensor
    args: tuple[Any, ...]  # the run-time arguments as they were given


class Recording(NamedTuple):
    """What one call of a launcher did, for replay.py."""

    launches: list[Launch]
    scratch: list[Tensor]


class _KernelCache:
    """One kernel's builds, by everything that Triton specialises on."""

    def __init__(self, kernel: Any) -> None:
        self.kernel = kernel  # The reference keeps the kernel's id from being reused.
        self.builds: dict[tuple[Any, ...], tuple[Any, Any, Any, list[Any]]] = {}
        self.do_not_specialize = [p.do_not_specialize for p in kernel.params if not p.is_constexpr]


recording: ContextVar[Recording | None] = ContextVar("recording", default=None)
compiled_only: ContextVar[list[tuple[Any, Any]] | None] = ContextVar("compiled_only", default=None)
_caches: dict[int, _KernelCache] = {}


def launch(kernel: Any, programs: int, *args: Any, **constants: Any) -> None:
    """Runs a kernel on a grid of one axis, the only one that is not limited to 65,535 programs.

    Run-time arguments are given by position. Constexprs and Triton's options are given by keyword.
    """
    if programs == 0:
        return
    builds = compiled_only.get()
    if builds is not None:
        if not INTERPRETED:
            builds.append((kernel, build(kernel, args, constants)))
    elif INTERPRETED:
        _interpret(kernel, programs, args, constants)
    else:
        _start(kernel, programs, args, constants)


@contextlib.contextmanager
def compiling_only() -> Iterator[list[tuple[Any, Any]]]:
    """Makes `launch` compile kernels and not run them. Yields the list of (kernel, build)."""
    outer = compiled_only.get()
    builds = [] if outer is None else outer
    token = compiled_only.set(builds)
    try:
        yield builds
    finally:
        compiled_only.reset(token)


def build(kernel: Any, args: tuple[Any, ...], constants: dict[str, Any]) -> Any:
    """Returns the compiled kernel for these arguments."""
    return kernel.run(*args, grid=None, warmup=True, **triton_keywords(constants))


def triton_keywords(constants: dict[str, Any]) -> dict[str, Any]:
    """Adds the common options, and marks the items of tuples as constexprs.

    Triton 3.6 cannot make a new tuple from the unmarked items of a constant one.
    """
    return OPTIONS | {
        name: tuple(map(tl.constexpr, value)) if type(value) is tuple else value
        for name, value in constants.items()
    }


def _start(kernel: Any, programs: int, args: tuple[Any, ...], constants: dict[str, Any]) -> None:
    cache = _caches.get(id(kernel)) or _caches.setdefault(id(kernel), _KernelCache(kernel))
    device = current_cuda_device()
    values = list(args)
    specializations: list[Any] = []
    for index, value in enumerate(args):
        if isinstance(value, Tensor):
            values[index] = address = value.data_ptr()
            specializations.append((value.dtype, address & 15 == 0))
        else:
            specializations.append(_specialization(value, cache.do_not_specialize[index]))
    key = (device, *specializations, *constants, *constants.values())
    found = cache.builds.get(key)
    if found is None:
        built = build(kernel, args, constants)
        constexprs = [constants[p.name] for p in kernel.params[len(args) :]]
        found = cache.builds[key] = built.run, built.function, built.packed_metadata, constexprs
    run, handle, metadata, constexprs = found
    values += constexprs
    run(programs, 1, 1, current_cuda_stream(device), handle, metadata, None, None, None, *values)
    recorded = recording.get()
    if recorded is not None:
        recorded.launches.append(Launch(run, programs, handle, metadata, values, args))


def _specialization(value: Any, do_not_specialize: bool) -> Any:
    """Returns what Triton specialises on, of a run-time argument."""
    if type(value) is int:
        width = -(2**31) <= value < 2**31, value < 2**63
        return width if do_not_specialize else (width, value == 1, value & 15 == 0)
    if isinstance(value, tuple):
        return tuple([_specialization(item, False) for item in value])
    if isinstance(value, Tensor):
        return value.dtype, value.data_ptr() & 15 == 0
    return type(value) if isinstance(value, (float, bool)) else value


def _interpret(
    kernel: Any, programs: int, args: tuple[Any, ...], constants: dict[str, Any]
) -> None:
    # The interpreter's bfloat16 arithmetic is wrong, so it gets float32 copies of the storage.
    widened = [_as_float32(x) if getattr(x, "dtype", None) == torch.bfloat16 else x for x in args]
    before = [x.clone() if x is not y else None for x, y in zip(widened, args, strict=True)]
    with np.errstate(all="ignore"):  # A GPU would not warn of NaN either.
        kernel[(programs,)](*widened, **constants)
    for original, copy, old in zip(args, widened, before, strict=True):
        if old is not None and not torch.equal(copy.view(torch.int32), old.view(torch.int32)):
            original.copy_(copy)


def _as_float32(tensor: Tensor) -> Tensor:
    storage = tensor.new_empty(0).set_(tensor.untyped_storage())
    return storage.float().as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

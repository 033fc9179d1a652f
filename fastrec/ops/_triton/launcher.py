"""Launches Triton kernels through Triton's own dispatch, on a GPU or in the interpreter."""

import contextlib
import functools
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from fastrec.backend.gpu import last_line
from fastrec.ops._core.self_check import KernelFault, note_launch

INTERPRETED = triton.knobs.runtime.interpret
MAX_REGISTERS = 255  # Without a limit, the assembler spills a few bytes to reach a rounder count.

_compiled_only: ContextVar[list[tuple[Any, Any]] | None] = ContextVar("compiled_only", default=None)
_seen_calls: set[tuple[Any, ...]] = set()


def launch(kernel: Any, programs: int, *args: Any, **constants: Any) -> None:
    """Runs a kernel on a grid of one axis, the only one that is not limited to 65,535 programs.

    Run-time arguments are given by position. Constexprs and Triton's options are given by keyword.
    """
    if programs == 0:
        return
    builds = _compiled_only.get()
    if INTERPRETED:
        if builds is None:
            _interpret(kernel, programs, args, constants)
        return
    for name, value in constants.items():
        if type(value) is tuple:
            constants[name] = _constexpr_items(value)
    try:
        if builds is None:
            note_launch(kernel[(programs,)](*args, maxnreg=MAX_REGISTERS, **constants))
        else:
            build = kernel.warmup(*args, grid=(programs,), maxnreg=MAX_REGISTERS, **constants)
            builds.append((kernel, build))
    except Exception as error:  # Triton and the tools that it calls raise errors of many types.
        message = f"Triton could not build or start {kernel.__name__} ({last_line(error)})"
        raise KernelFault(message) from error


@functools.lru_cache(1024)
def _constexpr_items(items: tuple[int, ...]) -> tuple[Any, ...]:
    """Marks the items, since Triton 3.6 cannot make a new tuple from those of a constant one."""
    return tuple(map(tl.constexpr, items))


@contextlib.contextmanager
def compiling_only() -> Iterator[list[tuple[Any, Any]]]:
    """Makes `launch` compile kernels and not run them. Yields the list of (kernel, build)."""
    outer = _compiled_only.get()
    builds = [] if outer is None else outer
    token = _compiled_only.set(builds)
    try:
        yield builds
    finally:
        _compiled_only.reset(token)


def is_first_call(launcher: Any, *arguments: Any) -> bool:
    """Whether this is the launcher's first call with these options, and tensors of these dtypes.

    A launcher whose route depends on the batch then compiles all its routes, so that no later batch
    size has to.
    """
    key = (launcher, *[x.dtype if isinstance(x, Tensor) else x for x in arguments])
    is_new = key not in _seen_calls
    _seen_calls.add(key)
    return is_new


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

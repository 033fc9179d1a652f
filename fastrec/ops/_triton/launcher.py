"""Starts Triton kernels, in a fraction of the host time that Triton's own dispatch takes.

Up to batches of some thousands, the host and not the GPU sets the pace. So Triton is asked once
for each kind of call, and the kernel that it gave is then started directly.
"""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy
import torch
import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops._core.torch_compat import current_cuda_device, current_cuda_stream

INTERPRETED = triton.knobs.runtime.interpret
# Without a limit of registers, the assembler spills a few bytes to reach a rounder count.
OPTIONS = {"maxnreg": 255, "enable_fp_fusion": True}


class _Variants:
    """One kernel function's builds, by all that Triton tells calls apart by."""

    def __init__(self, function: Any) -> None:
        self.function = function  # held, so that its id stays its own
        self.built: dict[tuple[Any, ...], tuple[Any, Any, Any]] = {}
        self.variable = [
            (p.num, p.do_not_specialize) for p in function.params if not p.is_constexpr
        ]
        self.count = len(function.params)


# Triton's launcher, the number of programs, the loaded kernel, its metadata and its arguments.
Launch = tuple[Any, int, Any, Any, list[Any]]


class Tape(NamedTuple):
    """What a launcher did, for `_triton_replay`."""

    launches: list[tuple[Launch, tuple[Any, ...]]]  # each with its arguments as they were given
    scratch: list[Tensor]


recording: ContextVar[Tape | None] = ContextVar("recording", default=None)
_variants: dict[int, _Variants] = {}
collected: ContextVar[list[tuple[Any, Any]] | None] = ContextVar("collected", default=None)


@contextlib.contextmanager
def compiling_only() -> Iterator[list[tuple[Any, Any]]]:
    """Kernels are compiled and not run. Gives a list that fills with (function, build)."""
    outer = collected.get()
    built = [] if outer is None else outer
    token = collected.set(built)
    try:
        yield built
    finally:
        collected.reset(token)


def launch(function: Any, programs: int, *args: Any, **constants: Any) -> None:
    """Runs a kernel on a flat grid, the only axis that is not limited to 65,535 programs."""
    if programs == 0:
        return
    if (built := collected.get()) is not None:
        if not INTERPRETED:
            built.append((function, build(function, args, constants)))
    elif INTERPRETED:
        _interpret(function, programs, args, constants)
    else:
        _start(function, programs, args, constants)


def _start(function: Any, programs: int, args: tuple[Any, ...], constants: dict[str, Any]) -> None:
    variants = _variants.get(id(function)) or _variants.setdefault(
        id(function), _Variants(function)
    )
    values = list(args)
    if len(args) < variants.count:
        values += [constants.get(p.name, p.default) for p in function.params[len(args) :]]
    kinds = values.copy()
    for place, general in variants.variable:
        value = values[place]
        if isinstance(value, Tensor):
            values[place] = address = value.data_ptr()
            kinds[place] = value.dtype, address & 15 == 0
        else:
            kinds[place] = _kind(value, general)
    device = current_cuda_device()
    key = (device, *kinds, *constants.items())
    found = variants.built.get(key)
    if found is None:
        built = build(function, args, constants)
        found = variants.built[key] = built.run, built.function, built.packed_metadata
    run, handle, metadata = found
    stream = current_cuda_stream(device)
    run(programs, 1, 1, stream, handle, metadata, None, None, None, *values)
    if (tape := recording.get()) is not None:
        tape.launches.append(((run, programs, handle, metadata, values), args))


def build(function: Any, args: tuple[Any, ...], constants: dict[str, Any]) -> Any:
    """The compiled kernel for these arguments."""
    return function.run(*marked(function, args), grid=None, warmup=True, **OPTIONS | constants)


def marked(function: Any, args: tuple[Any, ...]) -> list[Any]:
    """Unmarked, the items of a constant tuple cannot make a new one in Triton 3.6."""
    return [
        tuple(map(tl.constexpr, x)) if type(x) is tuple and p.is_constexpr else x
        for x, p in zip(args, function.params, strict=False)
    ]


def _kind(value: Any, general: bool) -> Any:
    """What a build depends on, of an argument that is not a constant."""
    if type(value) is int:
        width = -(2**31) <= value < 2**31, value < 2**63
        return width if general else (width, value == 1, value & 15 == 0)
    if isinstance(value, tuple):
        return tuple([_kind(x, False) for x in value])
    if isinstance(value, Tensor):
        return value.dtype, value.data_ptr() & 15 == 0
    return type(value) if isinstance(value, (float, bool)) else value


def _interpret(
    function: Any, programs: int, args: tuple[Any, ...], constants: dict[str, Any]
) -> None:
    # The interpreter's bfloat16 arithmetic is wrong, so it gets float32 copies of the storage.
    wide = [_widened(x) if getattr(x, "dtype", None) == torch.bfloat16 else x for x in args]
    before = [x.clone() if x is not y else None for x, y in zip(wide, args, strict=True)]
    with numpy.errstate(all="ignore"):  # a GPU would not warn of NaN either
        function[(programs,)](*wide, **constants)
    for original, copy, old in zip(args, wide, before, strict=True):
        if old is not None and not torch.equal(copy.view(torch.int32), old.view(torch.int32)):
            original.copy_(copy)


def _widened(tensor: Tensor) -> Tensor:
    storage = tensor.new_empty(0).set_(tensor.untyped_storage())
    return storage.float().as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

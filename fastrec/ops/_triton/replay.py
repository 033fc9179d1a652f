"""Repeats a launcher's launches without its Python code, which takes longer than small kernels do.

The first call with given shapes is recorded. Later ones only put in their own tensors' addresses.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fastrec.ops._core.torch_compat import current_cuda_device, current_cuda_stream, tf32_enabled
from fastrec.ops._triton.launcher import INTERPRETED, Launch, Recording, compiled_only, recording
from fastrec.ops._triton.tiles import cdiv

ALIGNMENT = 256  # of each scratch tensor, in bytes
MAX_PLANS = 512  # for each launcher, whose batch size might never repeat


class _Address(NamedTuple):
    base: int  # the index of one of the call's tensors; the scratch buffer follows the last
    offset: int  # in bytes


class _Plan(NamedTuple):
    scratch_bytes: int
    steps: list[tuple[Launch, list[tuple[int, _Address]]]]  # with each pointer parameter's index


def scratch(like: Tensor, shape: tuple[int, ...], dtype: torch.dtype | None = None) -> Tensor:
    """Returns uninitialised memory that lasts until a `replayed` launcher returns."""
    tensor = like.new_empty(shape, dtype=dtype)
    recorded = recording.get()
    if recorded is not None and compiled_only.get() is None:
        recorded.scratch.append(tensor)
    return tensor


def replayed(launcher: Callable[..., None]) -> Callable[..., None]:
    """Decorates a launcher whose launches depend only on its arguments' layouts and options.

    It may launch on views of its arguments and of `scratch`. If it launches on any other tensor,
    such as a copy, or not at all, it is run afresh each time. Otherwise it must change no tensor
    by other means. Its first argument is a tensor.
    """
    if INTERPRETED:
        return launcher
    plans: dict[tuple[Any, ...], _Plan | None] = {}  # None for a call that cannot be replayed

    @functools.wraps(launcher)
    def run(*args: Any) -> None:
        device = current_cuda_device() if args[0].is_cuda else -1
        addresses = []
        layouts: list[Any] = [device, tf32_enabled()]
        for x in args:
            if isinstance(x, Tensor):
                address = x.data_ptr()
                addresses.append(address)
                layouts.append((x.shape, x.stride(), x.dtype, address & 15))
            else:
                layouts.append(x)
        key = tuple(layouts)
        if compiled_only.get() is not None:
            launcher(*args)
            return
        plan = plans.get(key)
        if plan is not None:
            _replay(plan, args[0], addresses, device)
        elif key in plans:
            launcher(*args)
        else:
            if len(plans) >= MAX_PLANS:
                plans.clear()
            plans[key] = _record(launcher, args)

    return run


def _replay(plan: _Plan, like: Tensor, addresses: list[int], device: int) -> None:
    if plan.scratch_bytes:
        buffer = like.new_empty(plan.scratch_bytes, dtype=torch.uint8)
        addresses.append(buffer.data_ptr())
    else:
        addresses.append(0)
    stream = current_cuda_stream(device)
    for (run, programs, handle, metadata, recorded_values, _), pointers in plan.steps:
        values = recorded_values.copy()
        for index, (base, offset) in pointers:
            values[index] = addresses[base] + offset
        run(programs, 1, 1, stream, handle, metadata, None, None, None, *values)


def _record(launcher: Callable[..., None], args: tuple[Any, ...]) -> _Plan | None:
    """Runs the launcher. Returns a plan that repeats its launches, if they can be repeated."""
    recorded = Recording(launches=[], scratch=[])
    token = recording.set(recorded)
    try:
        launcher(*args)
    finally:
        recording.reset(token)

    tensors = [x for x in args if isinstance(x, Tensor)]
    known = [(tensor, _Address(index, 0)) for index, tensor in enumerate(tensors)]
    scratch_bytes = 0
    for tensor in recorded.scratch:
        known.append((tensor, _Address(len(tensors), scratch_bytes)))
        scratch_bytes += cdiv(tensor.nbytes, ALIGNMENT) * ALIGNMENT

    steps = []
    for launch in recorded.launches:
        pointers = []
        for index, x in enumerate(launch.args):
            if isinstance(x, Tensor):
                address = _find_address(x, known)
                if address is None:
                    return None
                pointers.append((index, address))
        steps.append((launch._replace(args=()), pointers))  # A plan must keep no tensor alive.
    return _Plan(scratch_bytes, steps) if steps else None


def _find_address(tensor: Tensor, known: list[tuple[Tensor, _Address]]) -> _Address | None:
    """Returns None unless `tensor` is, or else is a view of, exactly one of the known tensors."""
    storage = tensor.untyped_storage().data_ptr()
    owners = [(x, address) for x, address in known if x is tensor]
    if not owners:
        owners = [(x, address) for x, address in known if x.untyped_storage().data_ptr() == storage]
    if len(owners) != 1:
        return None
    [(owner, address)] = owners
    return _Address(address.base, address.offset + tensor.data_ptr() - owner.data_ptr())

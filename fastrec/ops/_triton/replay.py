"""Repeats a launcher's launches without its Python, which takes longer than small kernels do.

The first call with given shapes is recorded. Later ones only put in their own tensors' addresses.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fastrec.ops._core.torch_compat import current_cuda_device, current_cuda_stream, tf32_enabled
from fastrec.ops._triton.launcher import INTERPRETED, Launch, Tape, collected, recording

ALIGNMENT = 256  # of each piece of scratch, in bytes
MAX_PLANS = 512  # for each launcher, whose batch size might never repeat

Place = tuple[int, int]  # which of the call's addresses, and how many bytes past it


class _Plan(NamedTuple):
    scratch_bytes: int
    steps: list[tuple[Launch, list[tuple[int, int, int]]]]  # with (argument, *Place) for pointers


def scratch(like: Tensor, shape: tuple[int, ...], dtype: torch.dtype | None = None) -> Tensor:
    """Uninitialised memory that lasts until a `replayed` launcher returns."""
    tensor = like.new_empty(shape, dtype=dtype)
    if (tape := recording.get()) is not None and collected.get() is None:
        tape.scratch.append(tensor)
    return tensor


def replayed(launcher: Callable[..., None]) -> Callable[..., None]:
    """For a launcher whose launches depend on nothing but its arguments' layouts and options.

    It may launch on views of its arguments and of `scratch`. If it launches on any other tensor,
    such as a copy, or not at all, it is run afresh each time. Otherwise it must change no tensor
    by other means. Its first argument is a tensor.
    """
    if INTERPRETED:
        return launcher
    plans: dict[tuple[Any, ...], _Plan | None] = {}

    @functools.wraps(launcher)
    def run(*args: Any) -> None:
        device, addresses = current_cuda_device() if args[0].is_cuda else -1, []
        kinds: list[Any] = [device, tf32_enabled()]
        for x in args:
            if isinstance(x, Tensor):
                addresses.append(address := x.data_ptr())
                kinds.append((x.shape, x.stride(), x.dtype, address & 15))
            else:
                kinds.append(x)
        key = tuple(kinds)
        if collected.get() is not None or (plan := plans.get(key, False)) is None:
            launcher(*args)
        elif plan is False:
            if len(plans) >= MAX_PLANS:
                plans.clear()
            plans[key] = _record(launcher, args)
        else:
            _replay(plan, args[0], addresses, device)  # type: ignore[arg-type]

    return run


def _replay(plan: _Plan, like: Tensor, addresses: list[int], device: int) -> None:
    if plan.scratch_bytes:
        room = like.new_empty(plan.scratch_bytes, dtype=torch.uint8)
        addresses.append(room.data_ptr())
    else:
        addresses.append(0)
    stream = current_cuda_stream(device)
    for (start, programs, handle, metadata, fixed), pointers in plan.steps:
        values = fixed.copy()
        for index, source, offset in pointers:
            values[index] = addresses[source] + offset
        start(programs, 1, 1, stream, handle, metadata, None, None, None, *values)


def _record(launcher: Callable[..., None], args: tuple[Any, ...]) -> _Plan | None:
    token = recording.set(tape := Tape([], []))
    try:
        launcher(*args)
    finally:
        recording.reset(token)
    given = [x for x in args if isinstance(x, Tensor)]
    known, size = [(x, (index, 0)) for index, x in enumerate(given)], 0
    for tensor in tape.scratch:
        known.append((tensor, (len(given), size)))
        size += -(-tensor.nbytes // ALIGNMENT) * ALIGNMENT
    steps = []
    for launch, launched in tape.launches:
        places = {i: _place(x, known) for i, x in enumerate(launched) if isinstance(x, Tensor)}
        pointers = [(index, *place) for index, place in places.items() if place]
        if len(pointers) < len(places):
            return None
        steps.append((launch, pointers))
    return _Plan(size, steps) if steps else None


def _place(tensor: Tensor, known: list[tuple[Tensor, Place]]) -> Place | None:
    """None unless `tensor` is, or else is a view of, just one of those known."""
    storage = tensor.untyped_storage().data_ptr()
    owners = [x for x in known if x[0] is tensor] or [
        x for x in known if x[0].untyped_storage().data_ptr() == storage
    ]
    if len(owners) != 1:
        return None
    [(owner, (source, offset))] = owners
    return source, offset + tensor.data_ptr() - owner.data_ptr()

"""Finds the calls that may skip torch's dispatcher, which costs more than a small batch's kernel.

A call may skip it if all its tensors are ordinary, and neither the compiler nor a function or
dispatch mode is recording it. An ordinary tensor is a dense CPU or CUDA tensor that is neither a
subclass with behaviour of its own nor a wrapper, such as a fake or batched tensor.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.overrides import has_torch_function

from fastrec.backend import current
from fastrec.ops._core.torch_compat import (
    CAN_SKIP_DISPATCHER,
    dispatch_keys,
    dispatch_mode_count,
    transform_active,
)

_OPTION_TYPES = frozenset([type(None), bool, int, float, str, tuple])

# The dispatch keys of ordinary tensors, learnt on first use so that no import starts CUDA.
_ordinary_cpu_keys: set[int] = set()
_ordinary_cuda_keys: set[int] = set()


def cache_key(arguments: Sequence[Any]) -> tuple[Any, ...] | None:
    """Returns what a call's checks and back end depend on, or None if it needs the dispatcher."""
    if is_compiling() or not CAN_SKIP_DISPATCHER or transform_active():
        return None
    if dispatch_mode_count() or has_torch_function(arguments):
        return None
    key: tuple[Any, ...] = (current.cpu, current.cuda)
    for value in arguments:
        if type(value) in _OPTION_TYPES:
            key += (value,)
            continue
        if not isinstance(value, Tensor):
            return None
        keys = dispatch_keys(value).raw_repr()
        if keys in _ordinary_cpu_keys:
            key += (value.shape, value.dtype)
        elif keys in _ordinary_cuda_keys:
            key += (value.shape, value.dtype, value.device)
        else:
            return cache_key(arguments) if _learn_ordinary_keys(value) else None
    return key


def _learn_ordinary_keys(tensor: Tensor) -> bool:
    """Records the dispatch keys of new tensors on this one's device. False if they were known."""
    known = _ordinary_cpu_keys if tensor.is_cpu else _ordinary_cuda_keys
    if known or not (tensor.is_cpu or tensor.is_cuda):
        return False
    keys = []
    for inference in (False, True):
        with torch.inference_mode(inference):
            keys.append(dispatch_keys(torch.empty(0, device=tensor.device)).raw_repr())
    known.update(keys)
    return True


def can_skip_dispatcher(arguments: Sequence[Any]) -> bool:
    return cache_key(arguments) is not None


def values_are_readable(tensor: Tensor) -> bool:
    """Whether Python may branch on the tensor's values: it is on the CPU and not being traced."""
    return tensor.is_cpu and not (is_compiling() or transform_active())

"""Lets a trained model score rows without changing anything that its owner can see."""

import contextlib
from collections.abc import Iterator
from typing import Any, TypeVar

import torch
from torch import nn

from fastrec.data.options import FileOptions
from fastrec.train.settings import check, names

Module = TypeVar("Module", bound=nn.Module)


def in_eval_mode(module: Module) -> Module:
    """The module itself if it is in evaluation mode; or else a twin that is, and shares its
    parameters, buffers and hooks."""
    if not any(part.training for part in module.modules()):
        return module
    twin = object.__new__(type(module))
    children = {name: child and in_eval_mode(child) for name, child in module._modules.items()}
    vars(twin).update(vars(module), _modules=children, training=False)
    return twin


@contextlib.contextmanager
def generators_restored(device: torch.device) -> Iterator[None]:
    """Leaves torch's random generators as they were."""
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        yield


def file_options(given: dict[str, Any]) -> FileOptions:
    """The options of `predict` and `evaluate`, checked."""
    if unknown := given.keys() - set(names(FileOptions)):
        known = ", ".join(names(FileOptions))
        raise TypeError(f"there is no option {min(unknown)!r}; there are {known}")
    check({name: value for name, value in given.items() if value is not None})
    return FileOptions(**given)

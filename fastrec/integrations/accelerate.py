"""`accelerate`, which gives the known layers of one model a faster forward pass."""

import functools
import inspect
import types
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn.utils import parametrize

from fastrec.integrations import deepctr, fuxictr, recbole, rechub, torchfm, torchrec
from fastrec.integrations.forwards import Forward, Replacement

# The layers that can be replaced, by the full name of the class that defines their `forward`.
KNOWN: dict[str, Replacement] = {
    name: replacement
    for library in (deepctr, fuxictr, recbole, rechub, torchfm, torchrec)
    for name, replacement in library.LAYERS.items()
}


class Layer(NamedTuple):
    name: str  # as in `named_modules`
    kind: str  # its class
    note: str  # the operation that it now uses, or why it was left


@dataclass
class Report:
    replaced: list[Layer] = field(default_factory=list)
    left: list[Layer] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [
            f"fastrec replaced {len(self.replaced)} layer(s) and left {len(self.left)} kind(s)"
        ]
        lines += [f"  replaced {name} ({kind}) with {note}" for name, kind, note in self.replaced]
        lines += [f"  left {name} ({kind}): {note}" for name, kind, note in self.left]
        return "\n".join(lines)

    __repr__ = __str__


def accelerate(model: nn.Module) -> Report:
    """Switches the layers in `model` that fastrec knows to its kernels, and reports on them.

    Each layer stays the same object, and only becomes an instance of a subclass with a new
    `forward`. So its parameters, `state_dict`, hooks, device, dtype and mode are as before.
    Other models are not touched, and a second call changes nothing.

    >>> accelerate(torch.nn.Linear(2, 2)).replaced
    []
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"accelerate: model is a {type(model).__name__}; expected an nn.Module")
    report, unknown = Report(), set()
    for name, module in model.named_modules():
        kind: type = type(module)
        name = name or "the model itself"
        known = next((base for base in kind.__mro__ if _full_name(base) in KNOWN), None)
        if known is None:
            if _is_foreign_leaf(module) and kind not in unknown:
                unknown.add(kind)
                no_kernel = "fastrec has no kernel for this class"
                reason = torchrec.LOOKALIKES.get(_full_name(kind), no_kernel)
                report.left.append(Layer(name, kind.__name__, reason))
        elif reason := _reason_to_leave(module, known):
            report.left.append(Layer(name, kind.__name__, reason))
        else:
            module.__class__ = _new_class(module, known)
            report.replaced.append(Layer(name, kind.__name__, KNOWN[_full_name(known)].operation))
    return report


def _full_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _is_foreign_leaf(module: nn.Module) -> bool:
    """Whether the module has no children and is neither torch's nor fastrec's."""
    foreign = type(module).__module__.split(".")[0] not in ("torch", "fastrec")
    return foreign and next(module.children(), None) is None


def _reason_to_leave(module: nn.Module, known: type[Any]) -> str:
    """Returns why a known layer cannot be replaced, or an empty string if it can."""
    if getattr(module, "_fastrec_accelerated", False):
        return "it is accelerated already"
    if "forward" in vars(module) or type(module).forward is not known.forward:
        return "it has a forward of its own"
    return ""


def _new_class(module: nn.Module, known: type) -> type[Any]:
    kind: Any = type(module)
    if not parametrize.is_parametrized(module):
        return _accelerated(kind, known)
    # `parametrize` expects its own class to be the module's, and returns to that class's base.
    return type(kind.__name__, (_accelerated(kind.__bases__[0], known),), dict(vars(kind)))


def _forward(original: Any, fast: Forward) -> Callable[..., Any]:
    """Returns a forward that tries `fast` and falls back to `original`, which TorchScript sees."""
    signature, is_tracing = inspect.signature(original), torch.jit.is_tracing

    def forward(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if kwargs:
            args = signature.bind(self, *args, **kwargs).args[1:]
        result = None if is_tracing() else fast(self, *args)
        return original(self, *args) if result is None else result

    # `torch.jit.script` compiles the source of the wrapped function, but looks its names up in the
    # wrapper's globals. So the wrapper gets the original's, and uses no global name itself.
    rebound = types.FunctionType(
        forward.__code__, original.__globals__, closure=forward.__closure__
    )
    return functools.wraps(original)(rebound)


@functools.cache
def _accelerated(kind: Any, known: Any) -> type[Any]:
    class Accelerated(kind):
        _fastrec_accelerated = True
        forward = _forward(known.forward, KNOWN[_full_name(known)].forward)

        def extra_repr(self) -> str:
            return ", ".join(filter(None, [super().extra_repr(), "accelerated by fastrec"]))

        def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
            return restore, (kind, known), self.__getstate__()

    Accelerated.__name__ = kind.__name__
    return Accelerated


def restore(kind: type, known: type) -> Any:
    """Returns an empty accelerated layer. Pickles name this function, as the class is local."""
    return object.__new__(_accelerated(kind, known))

"""How a layer treats its child modules."""

from torch import nn

from fastrec.ops._core.torch_compat import may_have_hooks


def can_fuse(child: nn.Module, kind: type[nn.Module]) -> bool:
    """Whether calling `child` would run `kind.forward` and nothing else.

    Only then may a fused operation read its parameters in place of the call. Pruning, weight norm
    and sharding all work through hooks, which run only when the module is called.
    """
    own_forward = type(child).forward is not kind.forward or "forward" in child.__dict__
    return not (own_forward or may_have_hooks(child))


def reset_children(module: nn.Module) -> None:
    """Calls each child's `reset_parameters`, and looks inside containers, which have none."""
    for child in module.children():
        reset = getattr(child, "reset_parameters", None)
        if reset is None:
            reset_children(child)
        else:
            reset()

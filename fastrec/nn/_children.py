"""How a layer treats its child modules."""

from torch import nn
from torch.nn.modules import module as torch_module


def can_fuse(child: nn.Module, kind: type[nn.Module]) -> bool:
    """Whether calling `child` would run `kind.forward` and nothing else.

    Only then may a fused operation read its parameters in place of the call. Pruning, weight norm
    and sharding all work through hooks, which run only when the module is called.
    """
    hooked = (
        child._forward_pre_hooks
        or child._forward_hooks
        or child._backward_pre_hooks
        or child._backward_hooks
        or torch_module._global_forward_pre_hooks
        or torch_module._global_forward_hooks
        or torch_module._global_backward_pre_hooks
        or torch_module._global_backward_hooks
    )
    return not hooked and type(child).forward is kind.forward and "forward" not in child.__dict__


def reset_children(module: nn.Module) -> None:
    """Calls each child's `reset_parameters`, and looks inside containers, which have none."""
    for child in module.children():
        reset = getattr(child, "reset_parameters", None)
        if reset is None:
            reset_children(child)
        else:
            reset()

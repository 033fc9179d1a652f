"""Every private name of torch that fastrec uses, each with a public way to stand in for it.

The private names are much cheaper to call, which matters when a kernel takes a few microseconds.
Each is probed once, at import. If a release of torch renames one, it is listed in `MISSING` and
calls take the public, slower way.
"""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, compiler
from torch.autograd import forward_ad
from torch.compiler import is_compiling
from torch.nn.modules import module as torch_module

MISSING: list[str] = []


def _probe(name: str, trial: Callable[[Any], object] = lambda found: None) -> Any:
    """Returns the attribute of torch with this dotted name, or None if it or its trial fails."""
    try:
        found = functools.reduce(getattr, name.split("."), torch)
        trial(found)
    except (AttributeError, TypeError, RuntimeError) as error:
        MISSING.append(f"torch.{name}: {error}")
        return None
    return found


def _call(function: Callable[[], object]) -> object:
    return function()


def _sample() -> Tensor:
    return torch.zeros(1, device="cpu")


# Autocast and autograd


def _any_autocast_enabled() -> bool:
    return any(torch.is_autocast_enabled(device) for device in ("cpu", "cuda", "mps", "xpu"))


def _any_requires_grad(*values: Any) -> bool:
    return any(isinstance(value, Tensor) and value.requires_grad for value in values)


any_autocast_enabled = _probe("_C._is_any_autocast_enabled", _call) or _any_autocast_enabled
any_requires_grad = _probe("_C._any_requires_grad", lambda f: f(_sample())) or _any_requires_grad
_FunctionBase = _probe("_C._FunctionBase", lambda base: base.apply)


def fast_apply(function: type[torch.autograd.Function]) -> Callable[..., Any]:
    """Returns the `apply` of the function's C++ base, which skips the handling of `torch.func`."""
    if _FunctionBase is None:
        return function.apply
    return super(torch.autograd.Function, function).apply  # type: ignore[misc]


# Transforms that cannot see through a kernel


class _WithoutFuncSupport(torch.autograd.Function):
    """Has no `setup_context`, so torch refuses to apply it under a `torch.func` transform."""

    @staticmethod
    def forward(ctx: Any) -> None:
        return None


def _func_transform_active() -> bool:
    if is_compiling():
        return True  # The trial below cannot be traced, and the formula is always right.
    try:
        _WithoutFuncSupport.apply()
    except RuntimeError:
        return True
    return False


def _forward_ad_active() -> bool:
    if is_compiling():
        return True  # As above.
    try:
        forward_ad.make_dual(_sample(), _sample())  # This raises outside of a `dual_level`.
    except RuntimeError:
        return False
    return True


func_transform_active = (
    _probe("_C._are_functorch_transforms_active", _call) or _func_transform_active
)
_HAS_DUAL_LEVEL = _probe("autograd.forward_ad._current_level") is not None
# In torch 2.10, the public `is_exporting` is also true under `torch.compile`, so the flag behind it
# is read. The newest releases have no such flag, and their `is_exporting` is exact.
_HAS_EXPORT_FLAG = torch.__version__ < "2.15" and _probe("compiler._is_exporting_flag") is not None


def transform_active() -> bool:
    """Whether `torch.func`, forward-mode autograd, export or tracing is looking at the call."""
    return (
        func_transform_active()
        or (forward_ad._current_level >= 0 if _HAS_DUAL_LEVEL else _forward_ad_active())
        or (compiler._is_exporting_flag if _HAS_EXPORT_FLAG else compiler.is_exporting())  # type: ignore[attr-defined]
        or torch.jit.is_tracing()
    )


# The dispatcher. Without these two, every call goes through the registered operators.

dispatch_mode_count = _probe("_C._len_torch_dispatch_stack", _call)
dispatch_keys = _probe("_C._dispatch_keys", lambda keys: keys(_sample()).raw_repr())
CAN_SKIP_DISPATCHER = dispatch_mode_count is not None and dispatch_keys is not None


# The default device. torch implements it as a function mode, which sees every call on a tensor.

_function_modes = _probe("overrides._get_current_function_mode_stack", _call)
_pop_function_mode = _probe("overrides._pop_mode_temporarily")
with torch.device("cpu"):  # torch imports the mode's class on first use.
    _DeviceMode = _probe("utils._device.DeviceContext")


def only_mode_is_default_device() -> bool:
    """Whether a default device is set, and no other kind of function mode is active.

    `torch.set_default_device` adds one such mode, and each `with torch.device(...)` another.
    """
    if is_compiling() or _function_modes is None or _pop_function_mode is None:
        return False
    modes = _function_modes()
    return bool(modes) and all(type(mode) is _DeviceMode for mode in modes)


@contextlib.contextmanager
def ignoring_default_device() -> Iterator[None]:
    """Sets the default device aside if it is the only mode, so that calls can skip the dispatcher.

    Operations do not need a default device: they make every tensor on their arguments' device.
    """
    with contextlib.ExitStack() as popped_modes:
        while only_mode_is_default_device():
            popped_modes.enter_context(_pop_function_mode())
        yield


# CUDA. A trial call would start the driver, so these are only looked up.


def _probe_cuda(name: str) -> Any:
    return _probe(name) if torch.backends.cuda.is_built() else None


current_cuda_device = _probe_cuda("_C._cuda_getDevice") or torch.cuda.current_device
_fp32_precision = _probe("_C._get_fp32_precision_getter", lambda get: get("cuda", "matmul"))
_cuda_sleep = _probe("cuda._sleep")


def capturing_cuda_graph() -> bool:
    """Whether the current stream is being captured. This never starts the driver."""
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def tf32_enabled() -> bool:
    """Whether torch's float32 matrix products on a GPU may use TF32."""
    if _fp32_precision is None:
        return torch.backends.cuda.matmul.fp32_precision == "tf32"
    return _fp32_precision("cuda", "matmul") == "tf32"


def cuda_sleep(cycles: int) -> None:
    """Keeps the current stream busy for a while, so that a benchmark can queue work behind it."""
    if _cuda_sleep is None:
        raise RuntimeError("this release of torch has no way to hold up a CUDA stream")
    _cuda_sleep(cycles)


# Sparse tensors

_HAS_RAW_SPARSE_PARTS = bool(_probe("Tensor._indices") and _probe("Tensor._values"))


def sparse_parts(tensor: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the indices and values of a sparse COO tensor. An index may occur several times."""
    if _HAS_RAW_SPARSE_PARTS:
        return tensor._indices(), tensor._values()
    tensor = tensor.coalesce()
    return tensor.indices(), tensor.values()


# Modules


def _has_hooks(module: torch.nn.Module) -> bool:
    return bool(
        module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
        or torch_module._global_forward_pre_hooks
        or torch_module._global_forward_hooks
        or torch_module._global_backward_pre_hooks
        or torch_module._global_backward_hooks
    )


_CAN_SEE_HOOKS = _probe("nn.Module", lambda module: _has_hooks(module())) is not None
_CAN_SEE_CHILDREN = _probe("nn.Module", lambda module: module()._modules) is not None


def get_child(module: torch.nn.Module, name: str) -> Any:
    """Returns a child module in a fraction of the time that `getattr` takes."""
    return module._modules[name] if _CAN_SEE_CHILDREN else getattr(module, name)


def may_have_hooks(module: torch.nn.Module) -> bool:
    """Whether calling the module may run a hook, of its own or a global one."""
    return _has_hooks(module) if _CAN_SEE_HOOKS else True


_ignore_in_data_parallel = _probe(
    "nn.parallel.DistributedDataParallel._set_params_and_buffers_to_ignore_for_model"
)


def ignore_in_data_parallel(module: torch.nn.Module, names: list[str]) -> None:
    """Tells `DistributedDataParallel` not to reduce the gradients of the named parameters."""
    if _ignore_in_data_parallel is None:
        raise RuntimeError(
            "this release of torch cannot leave embedding tables out of DistributedDataParallel; "
            "train in one process"
        )
    _ignore_in_data_parallel(module, names)


# Optimizers

# torch's optimizers import the compiler, which takes a second or more, only to hide from it. Until
# someone else has imported it nothing can be compiled, so until then those decorators are skipped.
_disable_compiler = _probe("_disable_dynamo") or torch.compiler.disable


def _compiler_is_loaded() -> bool:
    return is_compiling() or "torch._dynamo" in sys.modules


def never_compiled(function: Any) -> Any:
    """Does what `torch.compiler.disable` does, without importing the compiler."""
    disabled = _disable_compiler(function)

    @functools.wraps(function)
    def call(*arguments: Any, **named: Any) -> Any:
        return (disabled if _compiler_is_loaded() else function)(*arguments, **named)

    return call


def _of_torchs_optimizer(name: str) -> Any:
    """Returns a method of `torch.optim.Optimizer`, with `never_compiled` as its decorator."""
    method = getattr(torch.optim.Optimizer, name)
    return never_compiled(getattr(method, "__wrapped__", method))


class QuickToStart(torch.optim.Optimizer):
    """Keeps an optimizer from importing the compiler. It goes after torch's among the bases."""

    add_param_group = _of_torchs_optimizer("add_param_group")
    load_state_dict = _of_torchs_optimizer("load_state_dict")
    state_dict = _of_torchs_optimizer("state_dict")
    zero_grad = _of_torchs_optimizer("zero_grad")


_HAS_INIT_GROUP = all(
    _probe(f"optim.{name}._init_group") for name in ("Adagrad", "Adam", "RMSprop", "SGD")
)


def _has_gradient_hooks(optimizer: torch.optim.Optimizer, weights: Sequence[Tensor]) -> bool:
    on_weights = any(x._backward_hooks or x._post_accumulate_grad_hooks for x in weights)
    # fastrec's own global hook only reports a GPU's errors.
    on_all = any(
        not getattr(hook, "__module__", "").startswith("fastrec.")
        for hook in _global_step_hooks.values()
    )
    return on_weights or on_all or bool(getattr(optimizer, "_optimizer_step_pre_hooks", True))


# `torch.optim` deletes the name of this module, so `_probe` cannot reach it.
_global_step_hooks: Any = getattr(
    sys.modules[torch.optim.Optimizer.__module__], "_global_optimizer_pre_hooks", None
)
_CAN_SEE_GRADIENT_HOOKS = _global_step_hooks is not None and all(
    _probe(f"Tensor.{name}") for name in ("_backward_hooks", "_post_accumulate_grad_hooks")
)


def may_have_gradient_hooks(optimizer: torch.optim.Optimizer, weights: Sequence[Tensor]) -> bool:
    """Whether a hook may see or change the weights' gradients before the optimizer's step."""
    return _has_gradient_hooks(optimizer, weights) if _CAN_SEE_GRADIENT_HOOKS else True


def _with_dense_gradients(group: dict[str, Any]) -> list[Tensor]:
    return [p for p in group["params"] if p.grad is not None and not p.grad.is_sparse]


class DenseStep(torch.optim.Optimizer):
    """Runs the step of the torch optimizer that follows it among the bases, on dense gradients."""

    # A fused optimizer tells `GradScaler` that it unscales gradients itself. The sparse update does
    # not, so this stays false whatever torch's constructor assigns.
    _step_supports_amp_scaling = property(lambda _: False, lambda *_: None)

    def _init_group(self, group: dict[str, Any], *lists: Any) -> Any:
        """Hides sparse gradients where torch collects a group's tensors, compiled or not."""
        dense = group | {"params": _with_dense_gradients(group)}
        return super()._init_group(dense, *lists)  # type: ignore[misc]

    def step_dense(self) -> None:
        step: Any = super().step.__func__  # type: ignore[attr-defined]
        if hasattr(step, "hooked"):
            step = step.__wrapped__  # The subclass's own `step` has run the hooks already.
        if _HAS_INIT_GROUP and not _compiler_is_loaded() and hasattr(step, "__wrapped__"):
            with torch.set_grad_enabled(self.defaults["differentiable"]):
                step.__wrapped__(self)
        elif _HAS_INIT_GROUP:
            step(self)
        else:
            with replacing_parameters(self, _with_dense_gradients):
                step(self)


@contextlib.contextmanager
def replacing_parameters(
    optimizer: torch.optim.Optimizer, replace: Callable[[dict[str, Any]], list[Tensor]]
) -> Iterator[None]:
    """While the block lasts, each group of the optimizer has the parameters `replace(group)`."""
    originals = [group["params"] for group in optimizer.param_groups]
    for group in optimizer.param_groups:
        group["params"] = replace(group)
    try:
        yield
    finally:
        for group, parameters in zip(optimizer.param_groups, originals, strict=True):
            group["params"] = parameters

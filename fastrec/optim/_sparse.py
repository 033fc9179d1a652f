"""What turns one of torch's optimizers into one that takes sparse gradients too."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fastrec.backend import empty_table
from fastrec.ops.update_rows import Rule, States, update_rows
from fastrec.optim import _float16, _fused

Group = dict[str, Any]


def as_rows(grad: Tensor) -> tuple[Tensor, Tensor, tuple[int, int]]:
    """A sparse tensor as rows `[K]` and values `[K, M]` of a matrix, and that matrix's shape."""
    indices, axes, shape = grad._indices(), grad.sparse_dim(), grad.shape
    rows = indices[0]
    for axis in range(1, axes):
        rows = rows * shape[axis] + indices[axis]
    width = math.prod(shape[axes:])
    return rows, grad._values().reshape(len(rows), width), (math.prod(shape[:axes]), width)


class WithSparse(torch.optim.Optimizer):
    """Comes before torch's class among the bases, and hides sparse gradients from it."""

    FUSED_ON: tuple[str, ...] = ()  # devices where torch's fused code is the default for the rest

    def rule(self, group: Group, weight: Tensor) -> tuple[Rule, States]:
        """Counts a step, and gives its update without `maximize`."""
        raise NotImplementedError

    def add_param_group(self, param_group: Group) -> None:
        super().add_param_group(param_group)
        group = self.param_groups[-1]
        open_choice = group.get("fused", False) is None and group["foreach"] is None
        if open_choice and not group["differentiable"] and all(map(self._fusable, group["params"])):
            group["fused"] = True

    def _fusable(self, weight: Tensor) -> bool:
        plain = type(weight) in (Tensor, torch.nn.Parameter) and weight.is_floating_point()
        return plain and weight.device.type in self.FUSED_ON and weight.is_contiguous()

    # Fused optimizers tell `GradScaler` that they unscale for themselves. The row update does not.
    _step_supports_amp_scaling = property(lambda _: False, lambda *_: None)

    def _init_group(self, group: Group, *lists: Any) -> Any:
        dense = [p for p in group["params"] if (grad := p.grad) is not None and not grad.is_sparse]
        return super()._init_group(group | {"params": dense}, *lists)  # type: ignore[misc]

    def __setstate__(self, state: dict[str, Any]) -> None:
        """An option that a loaded group lacks, as those of `SparseAdam` do, is the default."""
        super().__setstate__(state)
        for group in self.param_groups:
            for name, default in self.defaults.items():
                group.setdefault(name, default)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        loaded: list[dict[str, Any]] = []  # the state as the caller's own hooks leave it
        with self.register_load_state_dict_pre_hook(lambda _, state: loaded.append(state)):
            super().load_state_dict(state_dict)
        _float16.restore_state(self, loaded[0])

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates dense parameters as torch does, and of sparse ones the rows with a gradient."""
        with torch.enable_grad():
            loss = closure() if closure else None
        any_dense, halves = self._step_sparse()
        if halves:
            self._step_dense_in_float32(halves)
        elif any_dense:
            self._step_dense()
        return loss

    def _step_dense(self) -> None:
        step: Any = super().step.__func__  # type: ignore[attr-defined]
        # torch wraps each class's `step` in a call of the hooks, and ours has that already.
        (step.__wrapped__ if hasattr(step, "hooked") else step)(self)

    @torch._disable_dynamo
    def _step_dense_in_float32(self, halves: list[Tensor]) -> None:
        with _float16.float32_copies(self, halves):
            self._step_dense()

    @torch._disable_dynamo
    @torch.no_grad()
    def _step_sparse(self) -> tuple[bool, list[Tensor]]:
        """Also prepares the dense ones. Returns whether there are any, and those in float16."""
        any_dense, halves = False, []
        for group in self.param_groups:
            dense = []
            for weight in group["params"]:
                if (grad := weight.grad) is None:
                    continue
                if weight.dtype == torch.float16 and not group["differentiable"]:
                    _float16.widen_state(self.state.get(weight, {}))
                    halves += [] if grad.is_sparse else [weight]
                if grad.is_sparse:
                    self._update(group, weight, grad)
                else:
                    dense.append(weight)
            if dense and group.get("fused"):
                self._prepare_fused(group, dense)
            any_dense = any_dense or bool(dense)
        return any_dense, halves

    def _prepare_fused(self, group: Group, weights: list[Tensor]) -> None:
        if all(_fused.prepare(weight, self.state.get(weight, {})) for weight in weights):
            # Fused kernels leave the version counters, by which autograd notices a step that
            # comes between a forward and its backward pass.
            torch.autograd.graph.increment_version(weights)
        else:
            group["fused"] = None

    def _update(self, group: Group, weight: Tensor, grad: Tensor) -> None:
        if group["differentiable"] or weight.is_complex():
            raise ValueError(
                f"{type(self).__name__}: a sparse gradient needs a real parameter and "
                "differentiable=False"
            )
        rows, values, shape = as_rows(grad)
        rule, states = self.rule(group, weight)
        rule = rule._replace(sign=-1.0) if group["maximize"] else rule
        if weight.shape == shape:
            return update_rows(weight, rows, values, rule, states)
        matrix = weight.reshape(shape)
        matrices = States(*(x if x is None else x.reshape(shape) for x in states))
        update_rows(matrix, rows, values, rule, matrices)
        for tensor, updated in zip((weight, *states), (matrix, *matrices), strict=True):
            # `reshape` makes a copy of a layout such as channels-last.
            if (
                tensor is not None
                and updated is not None
                and updated.data_ptr() != tensor.data_ptr()
            ):
                tensor.copy_(updated.view_as(tensor))

    def table(self, weight: Tensor, name: str, used: Any = True, start: float = 0) -> Tensor | None:
        """The state of this name, which is made on first use."""
        if not used:
            return None
        state = self.state[weight]
        if state.get(name) is None:
            dtype = _float16.state_dtype(weight)
            state[name] = empty_table(weight.shape, weight.device, dtype).fill_(start)
        elif state[name].is_sparse:  # as torch's own SGD leaves it
            state[name] = state[name].to_dense()
        return state[name]

    def count_step(self, group: Group, weight: Tensor, used: bool = True) -> Any:
        """The number of this step. One that is counted on a GPU stays there.

        `used` says whether the update depends on that number.
        """
        state = self.state[weight]
        if "step" not in state:
            device = weight.device if group.get("capturable") else "cpu"
            state["step"] = torch.zeros((), dtype=torch.float32, device=device)
        step = state["step"]
        if used and step.is_cpu and _capturing():
            remedy = "pass capturable=True" if "capturable" in group else "leave lr_decay at 0"
            raise RuntimeError(
                f"{type(self).__name__}: a CUDA graph would repeat this step's number; {remedy}"
            )
        step.add_(1)
        return step.item() if step.is_cpu else step.double()


def _capturing() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()

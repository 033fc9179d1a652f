"""The base class that lets one of torch's optimizers take sparse gradients too."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from fastrec.backend import empty_table
from fastrec.ops._core.torch_compat import (
    DenseStep,
    capturing_cuda_graph,
    ignoring_default_device,
    never_compiled,
    sparse_parts,
)
from fastrec.ops.update_rows import Rule, States, sharing_sorts, update_rows
from fastrec.ops.update_rows.backlog import Backlog
from fastrec.optim import _float16, _fused

Group = dict[str, Any]


class SparseRows(NamedTuple):
    """A sparse tensor, seen as some rows of a matrix. A row may occur several times."""

    rows: Tensor  # [K]
    values: Tensor  # [K, M]
    shape: tuple[int, int]  # of the matrix


def as_rows(grad: Tensor) -> SparseRows:
    """Flattens the sparse axes into the matrix's rows, and the dense axes into its columns."""
    indices, values = sparse_parts(grad)
    sparse_axes, shape = grad.sparse_dim(), grad.shape
    rows = indices[0]
    for axis in range(1, sparse_axes):
        rows = rows * shape[axis] + indices[axis]
    height, width = math.prod(shape[:sparse_axes]), math.prod(shape[sparse_axes:])
    return SparseRows(rows, values.reshape(len(rows), width), (height, width))


class SparseOptimizer(DenseStep):
    """Updates parameters with sparse gradients itself, and leaves the others to torch.

    A subclass lists this before torch's optimizer among its bases, and defines `update_rule`.
    """

    # The devices on which dense parameters take torch's fused kernels by default.
    FUSED_DEVICES: tuple[str, ...] = ()

    def __init__(self, params: ParamsT, *args: Any, all_rows: bool = False, **options: Any) -> None:
        """Takes the arguments of torch's optimizer, and the default of the option `all_rows`."""
        super().__init__(params, *args, **options)
        self.defaults["all_rows"] = all_rows
        self._fill_in_defaults()

    @functools.cached_property
    def backlogs(self) -> dict[Tensor, Backlog]:
        """The tables that `DeferredSteps` serves. A copy or a pickle of the optimizer has none."""
        return {}

    def update_rule(self, group: Group, weight: Tensor) -> tuple[Rule, States]:
        """Counts a step, and returns its hyperparameters and state, leaving out `maximize`."""
        raise NotImplementedError

    def signed_rule(self, group: Group, weight: Tensor) -> tuple[Rule, States]:
        """Returns `update_rule` with the option `maximize` applied."""
        rule, states = self.update_rule(group, weight)
        return rule._replace(grad_sign=-1.0) if group["maximize"] else rule, states

    def add_param_group(self, param_group: Group) -> None:
        super().add_param_group(param_group)
        group = self.param_groups[-1]
        unspecified = group.get("fused", False) is None and group["foreach"] is None
        if unspecified and not group["differentiable"] and all(map(self._fusable, group["params"])):
            group["fused"] = True

    def _fusable(self, weight: Tensor) -> bool:
        plain = type(weight) in (Tensor, torch.nn.Parameter) and weight.is_floating_point()
        return plain and weight.device.type in self.FUSED_DEVICES and weight.is_contiguous()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.defaults.setdefault("all_rows", False)  # A pickle of release 0.1.0 lacks it.
        self._fill_in_defaults()

    def _fill_in_defaults(self) -> None:
        """Gives the default to an option that a group lacks, as those of `SparseAdam` do."""
        for group in self.param_groups:
            for name, default in self.defaults.items():
                group.setdefault(name, default)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Where the state lacks `all_rows`, as torch's does, each group keeps its own value."""
        own_all_rows = [group["all_rows"] for group in self.param_groups]
        loaded: list[dict[str, Any]] = []  # Receives the state as the caller's own hooks leave it.
        with (
            self.register_load_state_dict_pre_hook(lambda _, state: loaded.append(state)),
            _float16.casting_on_load(),
        ):
            super().load_state_dict(state_dict)
        _float16.restore_state(self, loaded[0])
        groups = zip(self.param_groups, loaded[0]["param_groups"], own_all_rows, strict=True)
        for group, saved, own in groups:
            group["all_rows"] = saved.get("all_rows", own)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates dense parameters as torch does, and sparse ones by the row update."""
        with torch.enable_grad():
            loss = closure() if closure else None
        any_dense, float16_weights = self._step_sparse_and_prepare_dense()
        if float16_weights:
            self._step_dense_in_float32(float16_weights)
        elif any_dense:
            self.step_dense()
        return loss

    @never_compiled
    def _step_dense_in_float32(self, float16_weights: list[Tensor]) -> None:
        with _float16.float32_copies(self, float16_weights):
            self.step_dense()

    @never_compiled
    @torch.no_grad()
    @ignoring_default_device()
    @sharing_sorts()
    def _step_sparse_and_prepare_dense(self) -> tuple[bool, list[Tensor]]:
        """Returns whether any gradient is dense, and the float16 parameters with a dense one."""
        any_dense, float16_weights = False, []
        for group in self.param_groups:
            dense = []
            for weight in group["params"]:
                grad = weight.grad
                if grad is None:
                    continue
                if weight.dtype == torch.float16 and not group["differentiable"]:
                    _float16.widen_state(self.state.get(weight, {}))
                    if not grad.is_sparse:
                        float16_weights.append(weight)
                if grad.is_sparse:
                    self._update_sparse(group, weight, grad)
                    continue
                dense.append(weight)
                if backlog := self.backlogs.get(weight):
                    backlog.catch_up_all()
            if dense and group.get("fused"):
                self._prepare_fused(group, dense)
            any_dense = any_dense or bool(dense)
        return any_dense, float16_weights

    def _prepare_fused(self, group: Group, weights: list[Tensor]) -> None:
        if all(_fused.prepare(weight, self.state.get(weight, {})) for weight in weights):
            # Fused kernels do not raise the version counters, by which autograd notices a step
            # that comes between a forward pass and its backward pass.
            torch.autograd.graph.increment_version(weights)
        else:
            group["fused"] = None

    def _update_sparse(self, group: Group, weight: Tensor, grad: Tensor) -> None:
        if group["differentiable"] or weight.is_complex():
            raise ValueError(
                f"{type(self).__name__}: a sparse gradient needs a real parameter and "
                "differentiable=False"
            )
        rows, values, shape = as_rows(grad)
        rule, states = self.signed_rule(group, weight)
        if all_rows := bool(group["all_rows"]):
            rule = rule.flushing(weight.dtype)
        if backlog := self.backlogs.get(weight):
            if all_rows and weight.shape == shape:
                backlog.step(rows, values, rule, states)
                return
            backlog.catch_up_all()
        if weight.shape == shape:
            update_rows(weight, rows, values, rule, states, all_rows)
            return
        matrix = weight.reshape(shape)
        matrix_states = States(*(None if x is None else x.reshape(shape) for x in states))
        update_rows(matrix, rows, values, rule, matrix_states, all_rows)
        for tensor, updated in zip((weight, *states), (matrix, *matrix_states), strict=True):
            if tensor is None or updated is None:
                continue
            if updated.data_ptr() != tensor.data_ptr():  # `reshape` copies channels-last tensors.
                tensor.copy_(updated.view_as(tensor))

    def state_tensor(
        self, weight: Tensor, name: str, needed: Any = True, initial: float = 0
    ) -> Tensor | None:
        """Returns the parameter's state of this name, made on first use, or None if not needed."""
        if not needed:
            return None
        state = self.state[weight]
        if state.get(name) is None:
            dtype = _float16.state_dtype(weight)
            state[name] = empty_table(weight.shape, weight.device, dtype).fill_(initial)
        elif state[name].is_sparse:  # torch's own SGD leaves a sparse momentum buffer.
            state[name] = state[name].to_dense()
        return state[name]

    def count_step(self, group: Group, weight: Tensor, needed: bool = True) -> Any:
        """Counts a step and returns its number, which stays a tensor if it is kept on a GPU.

        `needed` says whether the update depends on that number.
        """
        state = self.state[weight]
        if "step" not in state:
            device = weight.device if group.get("capturable") else "cpu"
            state["step"] = torch.zeros((), dtype=torch.float32, device=device)
        step = state["step"]
        if needed and step.is_cpu and capturing_cuda_graph():
            remedy = "pass capturable=True" if "capturable" in group else "leave lr_decay at 0"
            raise RuntimeError(
                f"{type(self).__name__}: a CUDA graph would repeat this step's number; {remedy}"
            )
        step.add_(1)
        return step.item() if step.is_cpu else step.double()

"""Gradient clipping as in `torch.nn.utils`, whose own functions refuse sparse gradients.

A sparse gradient is replaced, not changed in place. Its values may be a view that it shares with
other gradients: autograd hands the same memory to both tables in `a(x) + b(x)`.
"""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from fastrec.ops._core.torch_compat import ignoring_default_device, sparse_parts
from fastrec.ops.update_rows import sum_rows
from fastrec.optim._sparse import as_rows

Parameters = Tensor | Iterable[Tensor]


def _listed(parameters: Parameters) -> list[Tensor]:
    return [parameters] if isinstance(parameters, Tensor) else list(parameters)


def _summed_values(grad: Tensor) -> Tensor:
    """Returns a dense tensor with the sparse gradient's norm: its values, summed by row."""
    rows, values, (table_rows, _) = as_rows(grad)
    with ignoring_default_device():
        return sum_rows(rows, values, table_rows) if values.numel() else values.new_zeros(1)


def _map_values(grad: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    """Returns a sparse tensor with the same indices, and `function` of the values."""
    indices, values = sparse_parts(grad)
    return torch.sparse_coo_tensor(
        indices,
        function(values),
        grad.shape,
        device=grad.device,
        check_invariants=False,
        is_coalesced=grad.is_coalesced(),
    )


@torch.no_grad()
def clip_grad_norm_(
    parameters: Parameters,
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scales all gradients so that their joint norm is at most `max_norm`, and returns that norm.

    >>> table = torch.nn.Embedding(5, 1, sparse=True)
    >>> table(torch.tensor([1, 1, 1])).sum().backward()
    >>> clip_grad_norm_(table.parameters(), 1.0)
    tensor(3.)
    """
    weights = _listed(parameters)
    grads = [p.grad for p in weights if p.grad is not None]
    summed = [_summed_values(grad) if grad.is_sparse else grad for grad in grads]
    norm = torch.nn.utils.get_total_norm(summed, norm_type, error_if_nonfinite, foreach)
    factor = (float(max_norm) / (norm + 1e-6)).clamp(max=1)
    dense = []
    for weight in weights:
        grad = weight.grad
        if grad is not None and grad.is_sparse:
            weight.grad = _map_values(grad, lambda values: values * factor.to(values.device))
        elif grad is not None:
            dense.append(grad)
    for grad in dense:  # These come last, as the sparse ones' values may be views of them.
        grad.mul_(factor.to(grad.device))
    return norm


@torch.no_grad()
def clip_grad_value_(
    parameters: Parameters, clip_value: float, foreach: bool | None = None
) -> None:
    """Limits every gradient's entries to ±`clip_value`. A sparse one on a GPU causes a sync."""
    dense = []
    for weight in _listed(parameters):
        if weight.grad is not None and weight.grad.is_sparse:
            grad = weight.grad.coalesce()
            weight.grad = _map_values(grad, lambda values: values.clamp(-clip_value, clip_value))
        elif weight.grad is not None:
            dense.append(weight)
    if dense:
        torch.nn.utils.clip_grad_value_(dense, clip_value, foreach)

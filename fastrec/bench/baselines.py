"""Each operation in plain PyTorch: as people usually write it, and every faster way found."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

Formula = Callable[..., Tensor]


def _triangle(size: int, like: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Rows and columns of the pairs i ≤ j, and how often each stands in the full square."""
    i, j = torch.triu_indices(size, size, device=like.device)
    return i, j, (1 + (i != j)).to(like.dtype)


def ipnn_einsum(f: Tensor, theta: Tensor) -> Tensor:
    return torch.einsum("bnm,dn->bdm", f, theta).square().sum(2)


def ipnn_one_product(f: Tensor, theta: Tensor) -> Tensor:
    return (f.mT.contiguous() @ theta.T).square().sum(1)


def ipnn_gram(f: Tensor, theta: Tensor) -> Tensor:
    fields = f.shape[1]
    i, j, times = _triangle(fields, f)
    gram = torch.bmm(f, f.mT).flatten(1).index_select(1, i * fields + j)
    return gram @ (theta.T.index_select(0, i) * theta.T.index_select(0, j) * times[:, None])


def opnn_einsum(f: Tensor, weight: Tensor) -> Tensor:
    s = f.sum(1)
    return torch.einsum("bmn,dmn->bd", s[:, :, None] * s[:, None, :], weight)


def opnn_flat(f: Tensor, weight: Tensor) -> Tensor:
    s = f.sum(1)
    return (s[:, :, None] * s[:, None, :]).flatten(1) @ weight.flatten(1).T


def opnn_triangle(f: Tensor, weight: Tensor) -> Tensor:
    dim = f.shape[2]
    i, j, times = _triangle(dim, f)
    s = f.sum(1).T.contiguous()
    folded = (weight + weight.mT).flatten(1).index_select(1, i * dim + j) * (times / 2)
    return (s.index_select(0, i) * s.index_select(0, j)).T @ folded.T


def fm_squares(f: Tensor) -> Tensor:
    return 0.5 * (f.sum(1).square() - f.square().sum(1)).sum(1)


def fm_dense_two_products(z: Tensor, v: Tensor) -> Tensor:
    return 0.5 * ((z @ v).square() - z.square() @ v.square()).sum(1)


def fm_dense_one_product(z: Tensor, v: Tensor) -> Tensor:
    return 0.5 * ((z @ v).square().sum(1) - (z.square() * v.square().sum(1)).sum(1))


def fm_dense_matrix_vector(z: Tensor, v: Tensor) -> Tensor:
    return 0.5 * ((z @ v).square().sum(1) - z.square() @ v.square().sum(1))


@functools.cache
def compiled(formula: Formula) -> Formula:
    return torch.compile(formula, fullgraph=True, dynamic=False)

"""Each operation in plain PyTorch: as people usually write it, and every faster way found."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import conv1d, conv2d, embedding

Formula = Callable[..., Tensor]


@functools.cache
def _indices(size: int, offset: int, device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        return torch.triu_indices(size, size, offset, device=device)


@torch.compiler.assume_constant_result
def _buffer(size: int, offset: int, device: torch.device) -> Tensor:
    """Indices of pairs, made once as a module's would be."""
    return _indices(size, offset, device)


@torch.compiler.assume_constant_result
def _second_buffer(size: int, offset: int, device: torch.device) -> Tensor:
    """One compiled graph can hold only one result of each such function."""
    return _indices(size, offset, device)


def _triangle(size: int, like: Tensor, buffer: Formula = _buffer) -> tuple[Tensor, Tensor, Tensor]:
    """Rows and columns of the pairs i ≤ j, and how often each stands in the full square."""
    i, j = buffer(size, 0, like.device)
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


def ipnn_whole_gram(f: Tensor, theta: Tensor) -> Tensor:
    """Twice the products of `ipnn_gram`, and no indexing."""
    return torch.bmm(f, f.mT).flatten(1) @ (theta[:, :, None] * theta[:, None, :]).flatten(1).T


def opnn_einsum(f: Tensor, weight: Tensor) -> Tensor:
    s = f.sum(1)
    return torch.einsum("bmn,dmn->bd", s[:, :, None] * s[:, None, :], weight)


def opnn_flat(f: Tensor, weight: Tensor) -> Tensor:
    s = f.sum(1)
    return (s[:, :, None] * s[:, None, :]).flatten(1) @ weight.flatten(1).T


def opnn_triangle(f: Tensor, weight: Tensor) -> Tensor:
    dim = f.shape[2]
    i, j, times = _triangle(dim, f, _second_buffer)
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


def text_cnn_conv1d(tokens: Tensor, table: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return conv1d(embedding(tokens, table).mT, weight, bias).relu().max(2).values


def text_cnn_conv2d(tokens: Tensor, table: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Channels last, which the look-up gives without a copy."""
    vectors = embedding(tokens, table)[:, None].permute(0, 3, 1, 2)
    filters = weight[:, :, None].contiguous(memory_format=torch.channels_last)
    return conv2d(vectors, filters, bias)[:, :, 0].mT.max(1).values.relu()


def text_cnn_projected(tokens: Tensor, table: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """No convolution at all: fastrec's own idea of projecting each distinct word once."""
    words, places = torch.compiler.disable(torch.unique)(tokens, return_inverse=True)
    taps = weight.shape[2]
    projections = embedding(words, table) @ weight.permute(2, 1, 0)
    windows = places.unfold(1, taps, 1) + torch.arange(taps, device=tokens.device) * len(words)
    rows = projections.flatten(0, 1)
    with torch.no_grad():
        sums = torch.nn.functional.embedding_bag(windows.flatten(0, 1), rows, mode="sum")
        best, where = sums.unflatten(0, (len(tokens), -1)).max(1)
    if rows.requires_grad:
        winners = windows.gather(1, where[:, :, None].expand(-1, -1, taps))
        best = rows.gather(0, winners.mT.flatten(0, 1)).unflatten(0, (-1, taps)).sum(1)
    return (best + bias).relu()


def text_cnn_whole_table(tokens: Tensor, table: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Every word projected, in the texts or not, which needs no wait for the host."""
    taps, projections = weight.shape[2], table @ weight.permute(2, 1, 0)
    windows = tokens.unfold(1, taps, 1)
    with torch.no_grad():
        sums = sum((projections[t][windows[:, :, t]] for t in range(taps)), bias.new_zeros(()))
        best, where = sums.max(1)
    if projections.requires_grad:
        winners = windows.gather(1, where[:, :, None].expand(-1, -1, taps))
        best = projections.gather(1, winners.permute(2, 0, 1)).sum(0)
    return (best + bias).relu()


def _pairs(f: Tensor) -> tuple[Tensor, Tensor]:
    i, j = _buffer(f.shape[1], 1, f.device)
    return i, j


def pair_inner_indexed(f: Tensor) -> Tensor:
    i, j = _pairs(f)
    return (f[:, i] * f[:, j]).sum(2)


def pair_inner_bmm(f: Tensor) -> Tensor:
    i, j = _pairs(f)
    return torch.bmm(f, f.mT).flatten(1).index_select(1, i * f.shape[1] + j)


def pair_kernel_broadcast(f: Tensor, kernel: Tensor) -> Tensor:
    i, j = _pairs(f)
    return ((f[:, None, i] * kernel).sum(3).mT * f[:, j]).sum(2)


def pair_kernel_einsum(f: Tensor, kernel: Tensor) -> Tensor:
    i, j = _pairs(f)
    return (torch.einsum("bpc,apc->bpa", f.index_select(1, i), kernel) * f.index_select(1, j)).sum(
        2
    )


def pair_kernel_batch_last(f: Tensor, kernel: Tensor) -> Tensor:
    (i, j), turned = _pairs(f), f.permute(1, 2, 0).contiguous()
    mapped = torch.bmm(kernel.transpose(0, 1), turned.index_select(0, i))
    return (mapped * turned.index_select(0, j)).sum(1).T


def ffm_indexed(f: Tensor) -> Tensor:
    i, j = _pairs(f)
    return (f[:, i, j] * f[:, j, i]).sum((1, 2))


def ffm_selected(f: Tensor) -> Tensor:
    (i, j), fields, flat = _pairs(f), f.shape[1], f.flatten(1, 2)
    return (flat.index_select(1, i * fields + j) * flat.index_select(1, j * fields + i)).sum((1, 2))


def ffm_masked(f: Tensor) -> Tensor:
    upper = torch.ones(f.shape[1:3], dtype=f.dtype, device=f.device).triu(1)
    return (f * f.transpose(1, 2) * upper[:, :, None]).sum((1, 2, 3))


def pair_product_selected(f: Tensor) -> Tensor:
    i, j = _pairs(f)
    return f.index_select(1, i) * f.index_select(1, j)


def relu_dropout_plain(x: Tensor, bias: Tensor) -> Tensor:
    """Without dropout, whose random numbers could not be compared."""
    return (x + bias).relu_()


@functools.cache
def _offsets(fields: int, rows: int, device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        return torch.arange(0, rows, rows // fields, device=device)


@torch.compiler.assume_constant_result
def _first_rows(fields: int, rows: int, device: torch.device) -> Tensor:
    return _offsets(fields, rows, device)


def lookup_embedding(ids: Tensor, table: Tensor) -> Tensor:
    """Fields of equal size. Unlike fastrec, it lets an id reach into the next field."""
    return embedding(ids + _first_rows(ids.shape[1], table.shape[0], ids.device), table)


def lookup_fm_squares(ids: Tensor, table: Tensor) -> Tensor:
    return fm_squares(lookup_embedding(ids, table))


def lookup_ffm_selected(ids: Tensor, table: Tensor) -> Tensor:
    return ffm_selected(lookup_embedding(ids, table).unflatten(2, (ids.shape[1], -1)))


@functools.cache
def compiled(formula: Formula) -> Formula:
    return torch.compile(formula, dynamic=False)

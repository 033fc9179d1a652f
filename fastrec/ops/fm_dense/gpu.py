"""`fm_dense` in Triton, with each row's largest term set apart as in csrc/kernels/fm_dense.cpp."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops import _triton
from fastrec.ops._triton import block, kernel, launch, load_tile, multiply_add, span, store_tile

ROWS = 32  # few, so that a batch of 4,096 gives nearly every multiprocessor a program
FEATURES = 32


@kernel
def _forward(
    z, z_strides, v, v_strides, lengths, out, rest, largest, batch,
    N: tl.constexpr, K: tl.constexpr,
    ROWS: tl.constexpr, FEATURES: tl.constexpr, RANK: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    rows = span(tl.program_id(0), ROWS)
    best = tl.zeros((ROWS, FEATURES), tl.float32)
    where = tl.zeros((ROWS, FEATURES), tl.int32)
    for step in range(triton.cdiv(N, FEATURES)):
        i = span(step, FEATURES)
        values = load_tile(z, rows, i, batch, N, z_strides).to(tl.float32)
        size = tl.abs(values) * tl.load(lengths + i, i < N, other=0.0)[None, :]
        size = tl.where(size == size, size, float("inf"))
        where = tl.where(size > best, i.to(tl.int32)[None, :], where)
        best = tl.maximum(size, best)
    place = tl.max(tl.where(best == tl.max(best, 1)[:, None], where, 0), 1).to(tl.int64)
    apart = tl.load(z + rows * z_strides[0] + place * z_strides[1], rows < batch, other=0.0)
    total = tl.zeros((ROWS,), tl.float32)
    squares = tl.zeros((ROWS, FEATURES), tl.float32)
    for rank_block in range(triton.cdiv(K, RANK)):
        c = span(rank_block, RANK)
        sums = tl.zeros((ROWS, RANK), tl.float32)
        for step in range(triton.cdiv(N, FEATURES)):
            i = span(step, FEATURES)
            values = load_tile(z, rows, i, batch, N, z_strides).to(tl.float32)
            others = tl.where(i[None, :] == place[:, None], 0.0, values)
            sums = multiply_add(others, load_tile(v, i, c, N, K, v_strides), sums, z, PRECISION)
            if rank_block == 0:
                size = others * tl.load(lengths + i, i < N, other=0.0)[None, :]
                squares += size * size
        term = apart.to(tl.float32)[:, None] * load_tile(v, place, c, N, K, v_strides)
        total += tl.sum(tl.where((c < K)[None, :], sums * (sums / 2 + term), 0.0), 1)
        store_tile(rest, rows, c, batch, K, sums)
    tl.store(out + rows, total - tl.sum(squares, 1) / 2, rows < batch)
    tl.store(largest + rows, place, rows < batch)


@triton.jit
def _load_rows(grad, grad_stride, z, z_strides, largest, rows, i, batch, N):
    """For each row: the gradient, the largest term's place, its z, and a tile of the other z."""
    scale = tl.load(grad + rows * grad_stride, rows < batch, other=0.0).to(tl.float32)
    place = tl.load(largest + rows, rows < batch, other=N)
    inside = (place >= 0) & (place < N)
    place = tl.where(inside, place, N)
    apart = tl.load(z + rows * z_strides[0] + place * z_strides[1], inside, other=0.0)
    values = load_tile(z, rows, i, batch, N, z_strides).to(tl.float32)
    others = tl.where(i[None, :] == place[:, None], 0.0, values)
    return scale[:, None], place, apart.to(tl.float32)[:, None], others


@kernel
def _backward_z(
    grad, grad_stride, z, z_strides, v, v_strides, rest, largest, dz, batch,
    N: tl.constexpr, K: tl.constexpr,
    ROWS: tl.constexpr, FEATURES: tl.constexpr, RANK: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    rows = span(tl.program_id(0) // triton.cdiv(N, FEATURES), ROWS)
    i = span(tl.program_id(0) % triton.cdiv(N, FEATURES), FEATURES)
    scale, place, apart, others = _load_rows(
        grad, grad_stride, z, z_strides, largest, rows, i, batch, N
    )
    total = tl.zeros((ROWS, FEATURES), tl.float32)
    across = tl.zeros((ROWS,), tl.float32)
    squares = tl.zeros((FEATURES,), tl.float32)
    for rank_block in range(triton.cdiv(K, RANK)):
        c = span(rank_block, RANK)
        sums = load_tile(rest, rows, c, batch, K, (K, 1))
        own = load_tile(v, place, c, N, K, v_strides).to(tl.float32)
        factors = load_tile(v, c, i, K, N, (v_strides[1], v_strides[0])).to(tl.float32)
        whole = tl.where((c < K)[None, :], sums + apart * own, 0.0)
        total = multiply_add(whole, factors, total, z, PRECISION)
        across += tl.sum(sums * own, 1)
        squares += tl.sum(factors * factors, 0)
    slope = tl.where(
        i[None, :] == place[:, None], across[:, None], total - others * squares[None, :]
    )
    store_tile(dz, rows, i, batch, N, scale * slope)


@triton.jit(do_not_specialize=["batch", "parts"])
def _backward_v(
    grad, grad_stride, z, z_strides, v, v_strides, rest, largest, dv_sums, parts, batch,
    N: tl.constexpr, K: tl.constexpr,
    ROWS: tl.constexpr, FEATURES: tl.constexpr, RANK: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    part, tile = tl.program_id(0) % parts, tl.program_id(0) // parts
    i = span(tile // triton.cdiv(K, RANK), FEATURES)
    c = span(tile % triton.cdiv(K, RANK), RANK)
    total = tl.zeros((FEATURES, RANK), tl.float32)
    squares = tl.zeros((FEATURES,), tl.float32)
    for step in range(part, tl.cdiv(batch, ROWS), parts):
        rows = span(step, ROWS)
        scale, place, apart, others = _load_rows(
            grad, grad_stride, z, z_strides, largest, rows, i, batch, N
        )
        sums = scale * load_tile(rest, rows, c, batch, K, (K, 1))
        whole = sums + scale * apart * load_tile(v, place, c, N, K, v_strides)
        total = multiply_add(tl.trans(others), whole, total, z, PRECISION)
        only_largest = tl.where(i[:, None] == place[None, :], tl.trans(apart), 0.0)
        total = multiply_add(only_largest, sums, total, z, PRECISION)
        squares += tl.sum(scale * others * others, 0)
    total -= squares[:, None] * load_tile(v, i, c, N, K, v_strides)
    store_tile(dv_sums + part.to(tl.int64) * N * K, i, c, N, K, total)


def _sizes(z: Tensor, v: Tensor) -> tuple[int | str, ...]:
    return (z.shape[0], *v.shape, ROWS, FEATURES, _rank_block(v), _triton.precision())


def _rank_block(v: Tensor) -> int:
    return block(v.shape[1], 64)


def _zero_without_pairs(z: Tensor, v: Tensor, *results: Tensor | None) -> bool:
    none = z.shape[1] < 2 or v.shape[1] == 0
    for result in results:
        if none and result is not None:
            result.zero_()
    return none


def forward(z: Tensor, v: Tensor, *results: Tensor) -> None:
    if _zero_without_pairs(z, v, *results):
        return
    lengths = torch.linalg.vector_norm(v, dim=1, dtype=torch.float32).contiguous()
    programs = triton.cdiv(z.shape[0], ROWS)
    launch(_forward, programs, z, z.stride(), v, v.stride(), lengths, *results, *_sizes(z, v))


def backward(
    grad: Tensor,
    z: Tensor,
    v: Tensor,
    rest: Tensor,
    largest: Tensor,
    dz: Tensor | None,
    dv: Tensor | None,
) -> None:
    if _zero_without_pairs(z, v, dz, dv):
        return
    given = (grad, grad.stride(0), z, z.stride(), v, v.stride(), rest.contiguous(), largest)
    steps, feature_blocks = triton.cdiv(z.shape[0], ROWS), triton.cdiv(z.shape[1], FEATURES)
    if dz is not None:
        launch(_backward_z, steps * feature_blocks, *given, dz, *_sizes(z, v))
    if dv is not None:
        tiles = feature_blocks * triton.cdiv(v.shape[1], _rank_block(v))
        sums = _triton.partial_sums(dv, tiles, steps)
        launch(_backward_v, tiles * len(sums), *given, sums, len(sums), *_sizes(z, v))
        dv.copy_(sums.sum(0))

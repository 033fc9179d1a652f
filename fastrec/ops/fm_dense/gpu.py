"""`fm_dense` in Triton, with each row's largest term set apart as in csrc/kernels/fm_dense.cpp."""

import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops import _triton
from fastrec.ops._triton import (
    block,
    by_rows,
    cdiv,
    kernel,
    launch,
    load_tile,
    multiply_add,
    span,
    store_tile,
)
from fastrec.ops._triton.replay import replayed

# Rows and features in a tile, warps and stages, by the bytes of a value.
FORWARD = {2: (64, 64, 4, 3), 4: (64, 32, 4, 3)}
BACKWARD = {2: (32, 64, 4, 2, 528), 4: (16, 64, 4, 2, 528)}
RANK = 64


@triton.jit
def _squared_lengths(v, i, V: tl.constexpr, N: tl.constexpr, K: tl.constexpr, RANK: tl.constexpr):
    total = tl.zeros((i.shape[0],), tl.float32)
    for rank_block in range(triton.cdiv(K, RANK)):
        factors = load_tile(v, i, span(rank_block, RANK), N, K, V).to(tl.float32)
        total += tl.sum(factors * factors, 1)
    return total


@kernel
def _forward(
    z, v, out, rest, largest, batch,
    Z: tl.constexpr, V: tl.constexpr, N: tl.constexpr, K: tl.constexpr,
    ROWS: tl.constexpr, FEATURES: tl.constexpr, RANK: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    rows = span(tl.program_id(0), ROWS)
    lane = tl.arange(0, FEATURES)[None, :]
    best = tl.full((ROWS,), -1, tl.int32)
    place = tl.zeros((ROWS,), tl.int32)
    for step in range(triton.cdiv(N, FEATURES)):
        i = span(step, FEATURES)
        values = load_tile(z, rows, i, batch, N, Z).to(tl.float32)
        size = values * tl.sqrt(_squared_lengths(v, i, V, N, K, RANK))[None, :]
        # As integers, sizes keep their order with NaN on top. The last bits carry the lane.
        bits = size.to(tl.int32, bitcast=True) & (2**31 - FEATURES)
        top = tl.max(bits | (FEATURES - 1 - lane), 1)
        place = tl.where(top > best, (step + 1) * FEATURES - 1 - top % FEATURES, place)
        best = tl.maximum(top, best)
    place = tl.minimum(place, N - 1)
    apart = tl.load(z + rows * Z[0] + place.to(tl.int64) * Z[1], rows < batch, other=0.0)
    total = tl.zeros((ROWS,), tl.float32)
    for rank_block in range(triton.cdiv(K, RANK)):
        c = span(rank_block, RANK)
        sums = tl.zeros((ROWS, RANK), tl.float32)
        for step in range(triton.cdiv(N, FEATURES)):
            i = span(step, FEATURES)
            values = load_tile(z, rows, i, batch, N, Z)
            others = tl.where(lane == (place - step * FEATURES)[:, None], 0.0, values)
            factors = load_tile(v, i, c, N, K, V)
            sums = multiply_add(others, factors, sums, z, PRECISION)
            wide, others = factors.to(tl.float32), others.to(tl.float32)
            total -= tl.sum(others * tl.sum(wide * wide, 1)[None, :] * others, 1) / 2
        term = apart.to(tl.float32)[:, None] * load_tile(v, place.to(tl.int64), c, N, K, V)
        total += tl.sum(tl.where((c < K)[None, :], sums * (sums / 2 + term), 0.0), 1)
        store_tile(rest, rows, c, batch, K, sums)
    tl.store(out + rows, total, rows < batch)
    tl.store(largest + rows, place, rows < batch)


@kernel
def _backward(
    grad, z, v, rest, largest, dz, dv_sums, batch, parts,
    G: tl.constexpr, Z: tl.constexpr, V: tl.constexpr, N: tl.constexpr, K: tl.constexpr,
    ROWS: tl.constexpr, FEATURES: tl.constexpr, RANK: tl.constexpr, PRECISION: tl.constexpr,
):  # fmt: skip
    # A program has a tile of dv and a share of the rows. Those of the first ranks also give dz.
    RANKS: tl.constexpr = 1 if dv_sums is None else triton.cdiv(K, RANK)
    own_block, tile = tl.program_id(0) % RANKS, tl.program_id(0) // RANKS
    i, part = span(tile % triton.cdiv(N, FEATURES), FEATURES), tile // triton.cdiv(N, FEATURES)
    c = span(own_block, RANK)
    factors = load_tile(v, i, c, N, K, V)
    lengths = _squared_lengths(v, i, V, N, K, RANK)
    total = tl.zeros((FEATURES, RANK), tl.float32)
    squares = tl.zeros((ROWS, FEATURES), tl.float32)
    for step in range(part, tl.cdiv(batch, ROWS), parts):
        rows = span(step, ROWS)
        scale = tl.load(grad + rows * G, rows < batch, other=0.0).to(tl.float32)[:, None]
        place = tl.load(largest + rows, rows < batch, other=N)
        place = tl.where((place >= 0) & (place < N), place, N)
        apart = tl.load(z + rows * Z[0] + place * Z[1], place < N, other=0.0)
        apart = apart.to(tl.float32)[:, None]
        values = load_tile(z, rows, i, batch, N, Z)
        chosen = i.to(tl.int32)[None, :] == place.to(tl.int32)[:, None]
        others = tl.where(chosen, 0.0, values)
        sums = load_tile(rest, rows, c, batch, K, (K, 1))
        own = load_tile(v, place, c, N, K, V).to(tl.float32)
        whole = tl.where((c < K)[None, :], sums + apart * own, 0.0)
        if dv_sums is not None:
            total = multiply_add(tl.trans(others), scale * whole, total, z, PRECISION)
            only = tl.where(chosen, values, 0.0)
            total = multiply_add(tl.trans(only), scale * sums, total, z, PRECISION)
            squares += scale * others * others
        if dz is not None:  # noqa: SIM102 (the first test is made when compiling)
            if own_block == 0:
                slope = multiply_add(whole, tl.trans(factors), None, z, PRECISION)
                across = tl.sum(sums * own, 1)
                for rank_block in range(1, triton.cdiv(K, RANK)):
                    more = span(rank_block, RANK)
                    sums = load_tile(rest, rows, more, batch, K, (K, 1))
                    own = load_tile(v, place, more, N, K, V).to(tl.float32)
                    whole = tl.where((more < K)[None, :], sums + apart * own, 0.0)
                    turned = tl.trans(load_tile(v, i, more, N, K, V))
                    slope = multiply_add(whole, turned, slope, z, PRECISION)
                    across += tl.sum(sums * own, 1)
                slope = tl.where(chosen, across[:, None], slope - others * lengths[None, :])
                store_tile(dz, rows, i, batch, N, scale * slope)
    if dv_sums is not None:
        total -= tl.sum(squares, 0)[:, None] * factors
        store_tile(dv_sums + part.to(tl.int64) * N * K, i, c, N, K, total)


def _zero(*results: Tensor | None) -> None:
    for result in results:
        if result is not None:
            result.zero_()


@replayed
def forward(z: Tensor, v: Tensor, out: Tensor, rest_sum: Tensor, largest_index: Tensor) -> None:
    z, batch, (features, rank) = by_rows(z), z.shape[0], v.shape
    if features < 2 or rank == 0:  # no pairs
        return _zero(out, rest_sum, largest_index)
    rows, side, warps, stages = FORWARD[z.element_size()]
    launch(
        _forward, cdiv(batch, rows), z, v, out, rest_sum, largest_index,
        batch, z.stride(), v.stride(), features, rank,
        rows, block(features, side), block(rank, RANK), _triton.precision(),
        num_warps=warps, num_stages=stages,
    )  # fmt: skip


@replayed
def backward(
    grad_out: Tensor,
    z: Tensor,
    v: Tensor,
    rest_sum: Tensor,
    largest_index: Tensor,
    grad_z: Tensor | None,
    grad_v: Tensor | None,
) -> None:
    z, batch, (features, rank) = by_rows(z), z.shape[0], v.shape
    if features < 2 or rank == 0:
        return _zero(grad_z, grad_v)
    rows, side, warps, stages, programs = BACKWARD[z.element_size()]
    side, ranks, parts = block(features, side), block(rank, RANK), cdiv(batch, rows)
    tiles, sums = cdiv(features, side), None
    if grad_v is not None:
        tiles *= cdiv(rank, ranks)
        sums = _triton.partial_sums(grad_v, tiles, min(parts, batch // (2 * rank)), programs)
        parts = sums.shape[0]
    launch(
        _backward, tiles * parts, grad_out, z, v, rest_sum.contiguous(),
        largest_index.contiguous(), grad_z, sums,
        batch, parts, grad_out.stride(0), z.stride(), v.stride(), features, rank, rows, side, ranks,
        _triton.precision(), num_warps=warps, num_stages=stages,
    )  # fmt: skip
    if sums is not None and grad_v is not None:
        _triton.add_parts(sums, grad_v)

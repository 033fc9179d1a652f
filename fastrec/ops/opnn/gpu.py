"""`opnn` in Triton: the P = M (M + 1) / 2 distinct products s[a] s[c], times weight + weight^T.

Pair p is a = p % M and c = (a + p // M) % M: the wrapped diagonals of the square, which need no
table and keep neighbouring loads together. One kernel packs both sides of the product, and one
unpacks both gradients: its first programs take the weights and the others the batch.
"""

import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops._triton import block, by_rows, cdiv, launch, load_tile, span, store_tile
from fastrec.ops._triton.product import chunks, product, product_over_batch
from fastrec.ops._triton.replay import replayed, scratch

VALUES = 256  # of s, for each program
WEIGHTS = tl.constexpr(256)  # for each program that folds or unfolds them
UNROLL = 13
WARPS = 4


@triton.jit
def _pair(p, M):
    return p % M, (p % M + p // M) % M


@triton.jit
def _place(a, c, M):
    return tl.minimum((c - a + M) % M * M + a, (a - c + M) % M * M + c)


@triton.jit
def _fold(weight, folded, at, W, M: tl.constexpr, D: tl.constexpr, WIDTH: tl.constexpr):
    a, c = _pair(at % WIDTH, M)
    inside = (at // WIDTH < D) & (at % WIDTH < M * (M + 1) // 2)
    unit = weight + at // WIDTH * W[0]
    upper = tl.load(unit + a * W[1] + c * W[2], inside, other=0.0)
    lower = tl.load(unit + c * W[1] + a * W[2], inside & (a != c), other=0.0)
    tl.store(folded + at, upper.to(tl.float32) + lower.to(tl.float32), at // WIDTH < D)


@triton.jit(do_not_specialize=["batch", "folders"])
def _pack(
    f, s, packed, weight, folded, batch, folders, F: tl.constexpr, W: tl.constexpr,
    N: tl.constexpr, M: tl.constexpr, D: tl.constexpr, WIDTH: tl.constexpr,
    ROWS: tl.constexpr, DIMS: tl.constexpr, UNROLL: tl.constexpr,
):  # fmt: skip
    if tl.program_id(0) < folders:
        _fold(weight, folded, span(tl.program_id(0), WEIGHTS), W, M, D, WIDTH)
    else:
        rows = span(tl.program_id(0) - folders, ROWS)
        if f is not None:
            for m_block in range(triton.cdiv(M, DIMS)):
                m = span(m_block, DIMS)
                total = tl.zeros((ROWS, DIMS), tl.float32)
                for i in tl.range(N, loop_unroll_factor=UNROLL):
                    field = f + tl.cast(i, tl.int64) * F[1]
                    total += load_tile(field, rows, m, batch, M, (F[0], F[2])).to(tl.float32)
                store_tile(s, rows, m, batch, M, total)
            tl.debug_barrier()  # threads read each other's sums
        for step in range(triton.cdiv(WIDTH, 2 * DIMS)):
            p = step * 2 * DIMS + tl.arange(0, 2 * DIMS)
            a, c = _pair(p, M)
            inside = (rows < batch)[:, None] & (p < M * (M + 1) // 2)[None, :]
            first = tl.load(s + rows[:, None] * M + a[None, :], inside, other=0.0)
            second = tl.load(s + rows[:, None] * M + c[None, :], inside, other=0.0)
            store_tile(packed, rows, p, batch, WIDTH, first * second)


@triton.jit(do_not_specialize=["batch", "parts", "unfolders"])
def _unpack(
    slopes, s, ds, sums, dweight, batch, parts, unfolders,
    M: tl.constexpr, D: tl.constexpr, WIDTH: tl.constexpr, ROWS: tl.constexpr, DIMS: tl.constexpr,
):  # fmt: skip
    if tl.program_id(0) < unfolders:
        if dweight is not None:
            at = span(tl.program_id(0), WEIGHTS)
            inside = at // (M * M) < D
            source = sums + at // (M * M) * WIDTH + _place(at // M % M, at % M, M)
            weights = tl.zeros((WEIGHTS,), tl.float32)
            for part in tl.range(parts, loop_unroll_factor=8):
                weights += tl.load(source + tl.cast(part, tl.int64) * D * WIDTH, inside, other=0.0)
            tl.store(dweight + at, weights, inside)
    elif ds is not None:
        program = tl.program_id(0) - unfolders
        rows = span(program // triton.cdiv(M, DIMS), ROWS)
        a = program % triton.cdiv(M, DIMS) * DIMS + tl.arange(0, DIMS)
        total = tl.zeros((ROWS, DIMS), tl.float32)
        for shift in tl.range(M, loop_unroll_factor=8):
            c = (a + shift) % M
            real = (rows < batch)[:, None] & (a < M)[None, :]
            slope = tl.load(slopes + rows[:, None] * WIDTH + _place(a, c, M)[None, :], real)
            partner = tl.load(s + rows[:, None] * M + c[None, :], real)
            total += slope.to(tl.float32) * partner * tl.where(shift == 0, 2.0, 1.0)
        store_tile(ds, rows, a, batch, M, total)


def _sizes(weight: Tensor) -> tuple[int, int, int, int, int]:
    """M, D, the padded number of pairs, and a tile of s."""
    units, dim, _ = weight.shape
    dims = block(dim, 64, least=2)
    return dim, units, 16 * cdiv(dim * (dim + 1) // 2, 16), VALUES // dims, dims


def _pack_products(
    f: Tensor | None, s: Tensor, packed: Tensor, weight: Tensor, folded: Tensor, fold: bool
) -> None:
    """The products of `s`, which is first summed from `f` if that is given."""
    batch, (_, units, width, rows, _) = s.shape[0], (sizes := _sizes(weight))
    folders = cdiv(units * width, WEIGHTS.value) if fold else 0
    strides, fields = (None, 0) if f is None else (f.stride(), f.shape[1])
    launch(
        _pack, folders + cdiv(batch, rows), f, s, packed, weight, folded, batch, folders,
        strides, weight.stride(), fields, *sizes, UNROLL, num_warps=WARPS,
    )  # fmt: skip


@replayed
def forward(f: Tensor, weight: Tensor, out: Tensor, field_sum: Tensor) -> None:
    dim, units, width, _, _ = _sizes(weight)
    if dim == 0:
        out.zero_()
        return
    folded, fold = scratch(weight, (units, width)), True
    runs = chunks(width, f.dtype, f.shape[1] * dim + units, by_rows(f), field_sum, out)
    for packed, rows, sums, results in runs:
        _pack_products(rows, sums, packed, weight, folded, fold)
        product(packed, folded, results, transposed=True)
        fold = False


@replayed
def backward(
    grad_out: Tensor,
    f: Tensor,
    weight: Tensor,
    field_sum: Tensor,
    grad_f: Tensor | None,
    grad_weight: Tensor | None,
) -> None:
    dim, units, width, rows, dims = sizes = _sizes(weight)
    if dim == 0:
        return
    folded, sums, left = scratch(weight, (units, width)), None, f.shape[0]
    given = by_rows(grad_out), field_sum.contiguous(), grad_f
    for packed, scales, some, ds in chunks(width, f.dtype, f.shape[1] * dim + units, *given):
        batch = some.shape[0]
        _pack_products(
            None, some, packed, weight, folded, grad_f is not None and left == f.shape[0]
        )
        left -= batch
        if grad_weight is not None:
            sums = product_over_batch(scales, packed, sums, None)
        if grad_f is not None:
            product(scales, folded, packed)
        unfolders = 0 if left or sums is None else cdiv(units * dim * dim, WEIGHTS.value)
        launch(
            _unpack, unfolders + (0 if grad_f is None else cdiv(batch, rows) * cdiv(dim, dims)),
            packed, some, ds, sums, grad_weight, batch,
        0 if sums is None else sums.shape[0], unfolders,
            *sizes, num_warps=WARPS,
        )  # fmt: skip

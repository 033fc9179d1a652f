"""How columns of ids belong to fields, and fields to rows of the one table that they share."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fastrec.ops._checks import accumulator
from fastrec.ops._operation import needs_plain_torch

MODES = ("sum", "mean")
EMPTY = -1  # the id of an unused slot, in a field of several columns


def expect_sound(name: str, sizes: Sequence[int], widths: Sequence[int]) -> None:
    if not sizes or len(widths) != len(sizes) or min(sizes) < 1 or min(widths) < 1:
        raise ValueError(
            f"{name}: sizes is {list(sizes)} and widths is {list(widths)}; "
            "expected a number of at least 1 in both for each of one or more fields"
        )


def _field_facts(sizes: Sequence[int], widths: Sequence[int]) -> list[tuple[int, ...]]:
    first_rows, first_columns = ([0, *itertools.accumulate(x)] for x in (sizes, widths))
    return list(zip(first_rows, sizes, range(len(sizes)), first_columns, widths, strict=False))


def columns(sizes: Sequence[int], widths: Sequence[int], device: torch.device) -> Tensor:
    """`[E, 5]`: for each column, its field's first row, size, number, first column and width."""
    repeated = [fact for fact in _field_facts(sizes, widths) for _ in range(fact[-1])]
    return torch.tensor(repeated, dtype=torch.int64, device=device).view(-1, 5)


def layout(sizes: Sequence[int], widths: Sequence[int], device: torch.device) -> Tensor:
    """`columns` for the kernels."""
    cached = _cpu_layouts if device == _CPU else _gpu_layouts
    return cached(tuple(sizes), tuple(widths), device)


def _build_layout(sizes: tuple[int, ...], widths: tuple[int, ...], device: torch.device) -> Tensor:
    expect_sound("fastrec", sizes, widths)  # the registered operators come here unchecked
    facts = np.array(_field_facts(sizes, widths), dtype=np.int64)
    return torch.from_numpy(facts.repeat(widths, axis=0)).to(device)


_CPU = torch.device("cpu")
_cpu_layouts = functools.lru_cache(128)(_build_layout)  # each batch may bring other widths
_gpu_layouts = functools.cache(_build_layout)  # never freed: a CUDA graph may hold the address


def bad_id(field: int, size: int, value: int) -> str:
    return f"field {field} has {size} ids, got {value}"


def factors(
    ids: Tensor, values: Tensor | None, facts: Tensor, mean: bool, dtype: torch.dtype
) -> Tensor:
    """`[B, E]`: what each entry's vector is multiplied by."""
    filled = ids != EMPTY
    scales = filled.to(dtype) if values is None else values.to(dtype).where(filled, 0)
    if not mean:
        return scales
    before = torch.nn.functional.pad(filled.long().cumsum(1), (1, 0))
    first, width = facts[:, 3], facts[:, 4]
    counts = before.index_select(1, first + width) - before.index_select(1, first)
    return scales / counts.clamp(min=1)


def fill_empty(rows: Tensor) -> Tensor:
    """Points empty slots at a row that the batch touches anyway, so that no other is updated."""
    flat = torch.nn.functional.pad(rows.flatten(), (0, 1))
    return rows.where(rows != EMPTY, flat.max())


def terms(
    ids: Tensor,
    table: Tensor,
    values: Tensor | None,
    sizes: Sequence[int],
    widths: Sequence[int],
    mean: bool,
    sparse: bool,
) -> Tensor:
    """`[B, E, M]` in plain PyTorch: each entry's vector times its factor, in float32 or wider."""
    facts = columns(sizes, widths, ids.device)
    first_row, size, field, _, width = facts.unbind(1)
    empty = (ids == EMPTY) & (width > 1)
    bad = ((ids < 0) | (ids >= size)) & ~empty
    if ids.is_cpu and not (torch.compiler.is_compiling() or needs_plain_torch()):
        for b, e in bad.nonzero()[:1].tolist():
            raise IndexError(f"{bad_id(int(field[e]), int(size[e]), int(ids[b, e]))} in row {b}")
    # Where the host cannot look, a bad id is sent past the table, and torch's look-up refuses it.
    rows = torch.where(bad, table.shape[0], ids + first_row)
    wide = len(sizes) < ids.shape[1]
    if wide:
        rows = fill_empty(rows.where(~empty, EMPTY))
    # A trace must not depend on the grad mode, since it is checked against one without gradients.
    if table.requires_grad and not sparse and (torch.is_grad_enabled() or torch.jit.is_tracing()):
        table = table.to(accumulator(table))  # so that its gradient is summed unrounded
    vectors = torch.nn.functional.embedding(rows, table, sparse=sparse).to(accumulator(table))
    if wide:
        vectors = vectors.where(~empty[:, :, None], 0)
    if wide or values is not None:
        vectors = vectors * factors(ids, values, facts, mean, vectors.dtype)[:, :, None]
    elif sparse:
        # torch's sparse gradient would share memory with the incoming one, and so with the
        # gradient of any table whose result is added to this one.
        vectors = vectors * 1
    return vectors

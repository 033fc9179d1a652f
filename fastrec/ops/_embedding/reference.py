"""The gather in plain PyTorch, on which the formulas of the look-ups build."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from fastrec.ops._core.checks import accumulation_dtype
from fastrec.ops._core.fast_path import values_are_readable
from fastrec.ops._embedding.fields import EMPTY, FieldLayout, bad_id_message, fields_by_column


def entry_weights(
    ids: Tensor, values: Tensor | None, fields: FieldLayout, mean: bool, dtype: torch.dtype
) -> Tensor:
    """Returns `[B, E]`: the number that each entry's embedding is multiplied by."""
    filled = ids != EMPTY
    weights = filled.to(dtype) if values is None else values.to(dtype).where(filled, 0)
    if not mean:
        return weights
    filled_before = functional.pad(filled.long().cumsum(1), (1, 0))
    at_end = filled_before.index_select(1, fields.first_column + fields.width)
    counts = at_end - filled_before.index_select(1, fields.first_column)
    return weights / counts.clamp(min=1)


def redirect_empty_slots(rows: Tensor) -> Tensor:
    """Points empty slots at a row that the batch touches anyway, so that no other is updated."""
    flat = functional.pad(rows.flatten(), (0, 1))
    return rows.where(rows != EMPTY, flat.max())


def gather_entries(
    ids: Tensor,
    table: Tensor,
    values: Tensor | None,
    sizes: Sequence[int],
    widths: Sequence[int],
    mean: bool,
    sparse: bool,
) -> Tensor:
    """Returns `[B, E, M]`: each entry's embedding times its weight, in float32 or wider."""
    fields = fields_by_column(sizes, widths, ids)
    empty = (ids == EMPTY) & (fields.width > 1)
    bad = ((ids < 0) | (ids >= fields.size)) & ~empty
    if values_are_readable(ids):
        _refuse_bad_ids(ids, bad, fields)
    # Otherwise a bad id is sent past the end of the table, where torch's look-up refuses it.
    rows = torch.where(bad, table.shape[0], ids + fields.first_row)
    multi_valued = len(sizes) < ids.shape[1]
    if multi_valued:
        rows = redirect_empty_slots(rows.where(~empty, EMPTY))
    # A trace must not depend on the grad mode, since it is checked against one without gradients.
    if table.requires_grad and not sparse and (torch.is_grad_enabled() or torch.jit.is_tracing()):
        table = table.to(accumulation_dtype(table))  # Its gradient is then summed unrounded.
    vectors = functional.embedding(rows, table, sparse=sparse).to(accumulation_dtype(table))
    if multi_valued:
        vectors = vectors.where(~empty[:, :, None], 0)
    if multi_valued or values is not None:
        vectors = vectors * entry_weights(ids, values, fields, mean, vectors.dtype)[:, :, None]
    elif sparse:
        # Without this copy, torch's sparse gradient would share memory with the incoming one, and
        # so with the gradient of any table whose result is added to this one.
        vectors = vectors * 1
    return vectors


def _refuse_bad_ids(ids: Tensor, bad: Tensor, fields: FieldLayout) -> None:
    found = bad.nonzero()
    if len(found):
        row, column = found[0].tolist()
        field, size = int(fields.number[column]), int(fields.size[column])
        raise IndexError(f"{bad_id_message(field, size, int(ids[row, column]))} in row {row}")

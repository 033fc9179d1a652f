"""How the look-ups' kernels read ids and embedding tables, and report an id out of range.

An entry is one id of the batch, at row b and column e. `layout` is the tensor that holds the
`FieldLayout` of every column; see fastrec/ops/_embedding/fields.py.

WIDE says that some field has several columns. Their number may then change with each batch, so E
is a run-time argument. Otherwise it is the constant N.
"""

import functools
from collections.abc import Sequence

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from fastrec.ops._core.constants import lasting_tensor
from fastrec.ops._core.deferred_error import DeferredError
from fastrec.ops._embedding import fields
from fastrec.ops._embedding.fields import FieldLayout
from fastrec.ops._embedding.reference import entry_weights, redirect_empty_slots
from fastrec.ops._triton.tiles import block_range

# Where a row of the layout tensor holds each member of `FieldLayout`.
FIELD_FIRST_ROW = tl.constexpr(FieldLayout._fields.index("first_row"))
FIELD_SIZE = tl.constexpr(FieldLayout._fields.index("size"))
FIELD_NUMBER = tl.constexpr(FieldLayout._fields.index("number"))
FIELD_WIDTH = tl.constexpr(FieldLayout._fields.index("width"))
_FIELD_MEMBERS = tl.constexpr(len(FieldLayout._fields))

_EMPTY = tl.constexpr(fields.EMPTY)
_BLOCK_E = tl.constexpr(16)  # columns that one step of `report_bad_ids` checks


class DeviceFields:
    """The fields of one model, as the kernels on one device need them."""

    def __init__(self, sizes: Sequence[int], widths: Sequence[int], device: torch.device) -> None:
        listed = fields.list_fields(sizes, widths)
        self._field_of_column = [field for field in listed for _ in range(field.width)]
        self.layout = fields.layout(sizes, widths, device)
        self.first_columns = lasting_tensor(np.array([x.first_column for x in listed]), device)
        self.columns = sum(widths)
        self.max_width = max(widths)
        self.multi_valued = self.max_width > 1
        # Each column has a slot for its bad id. The id 0 is never bad, so it means no error.
        self.bad_id_error = DeferredError(self.columns, self._describe_bad_id)

    def _describe_bad_id(self, bad_ids: list[int]) -> str:
        column = next(column for column, value in enumerate(bad_ids) if value != 0)
        field = self._field_of_column[column]
        return fields.bad_id_message(field.number, field.size, bad_ids[column])

    def entry_weights(self, ids: Tensor, values: Tensor | None, mean: bool) -> Tensor | None:
        """Returns what the entries' embeddings are multiplied by, `[B, E]`, or None for ones."""
        if mean and self.multi_valued:
            values = entry_weights(
                ids, values, FieldLayout(*self.layout.unbind(1)), True, torch.float32
            )
        return None if values is None else values.contiguous()

    def redirect_empty_slots(self, rows: Tensor) -> None:
        """Replaces the -1 that `store_touched_rows` leaves for each empty slot."""
        if self.multi_valued:
            rows.copy_(redirect_empty_slots(rows))


_cached_fields = functools.cache(DeviceFields)


def device_fields(sizes: Sequence[int], widths: Sequence[int], ids: Tensor) -> DeviceFields:
    return _cached_fields(tuple(sizes), tuple(widths), ids.device)


def linear_stride(linear: Tensor | None) -> int:
    return 1 if linear is None else linear.stride(0)


@triton.jit
def field_member(layout, e, MEMBER: tl.constexpr):
    """Returns a pointer to one member, such as FIELD_SIZE, of the `FieldLayout` of column e."""
    return layout + e * _FIELD_MEMBERS + MEMBER


@triton.jit
def _load_id(ids, layout, b, e, mask, E):
    """Returns the id, whether it is valid, and whether it is bad. An empty slot is neither."""
    value = tl.load(ids + b * E + e, mask, other=0).to(tl.int64)
    valid = mask & (value >= 0)
    valid &= value < tl.load(field_member(layout, e, FIELD_SIZE), e < E, other=0)
    empty = (value == _EMPTY) & (tl.load(field_member(layout, e, FIELD_WIDTH), e < E, other=0) > 1)
    return value, valid, mask & ~valid & ~empty


@triton.jit
def load_entry(ids, weights, layout, b, e, mask, E, bad_weight=0.0):
    """Returns an entry's row of the table and its weight.

    An empty or masked slot has the row -1 and the weight 0. A bad id has -1 and `bad_weight`.
    """
    value, valid, bad = _load_id(ids, layout, b, e, mask, E)
    first_row = tl.load(field_member(layout, e, FIELD_FIRST_ROW), e < E, other=0)
    row = tl.where(valid, value + first_row, -1)
    if weights is None:
        weight = valid.to(tl.float32)
    else:
        weight = tl.where(valid, tl.load(weights + b * E + e, mask, other=0.0).to(tl.float32), 0.0)
    return row, tl.where(bad, bad_weight, weight)


@triton.jit
def report_bad_id(errors, ids, layout, b, e, mask, E):
    """Writes an entry's id to its column's slot of the error buffer, if it is bad."""
    value, _, bad = _load_id(ids, layout, b, e, mask, E)
    tl.store(errors + e + 0 * value, value, bad)  # The product broadcasts the pointer.


@triton.jit
def report_bad_ids(errors, ids, layout, b, mask, E):
    """Checks all ids of the rows `b`. It is a pass of its own, so that no store delays a gather."""
    for e_block in range(tl.cdiv(E, _BLOCK_E)):
        e = block_range(e_block, _BLOCK_E)[None, :]
        report_bad_id(errors, ids, layout, b[:, None], e, mask[:, None] & (e < E), E)


@triton.jit
def load_embeddings(table, strides, row, m, M):
    """Returns `table[row, m]` as a float32 tile, with zeros for the row -1."""
    offsets = row[:, None] * strides[0] + m[None, :] * strides[1]
    tile = tl.load(table + offsets, (row >= 0)[:, None] & (m < M)[None, :], other=0.0)
    return tile.to(tl.float32)


@triton.jit
def linear_terms(linear, stride, row, weight):
    """Returns `weight * linear[row]`, and reads nothing for the row -1."""
    return weight * tl.load(linear + row * stride, row >= 0, other=0.0).to(tl.float32)


@triton.jit
def store_touched_rows(rows, entry, row, mask, WIDE: tl.constexpr):
    """Stores each entry's row. Without empty slots only a bad id has -1, and row 0 replaces it."""
    tl.store(rows + entry, row if WIDE else tl.maximum(row, 0), mask)

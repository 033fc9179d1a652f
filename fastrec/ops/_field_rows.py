"""From each field's own ids to rows of one shared table."""

import torch
from torch import Tensor

from fastrec.ops._operation import needs_plain_torch


def field_rows(ids: Tensor, offsets: Tensor) -> Tensor:
    """`ids` `[B, N]` plus their fields' `offsets` `[N + 1]`, never another field's row."""
    if ids.is_cpu and not needs_plain_torch():
        return torch.ops.fastrec.field_rows(ids, offsets)
    # Without a host sync: a bad id is sent past the table, where torch's look-up refuses it.
    return torch.where(_outside(ids, offsets), offsets[-1], ids + offsets[:-1])


def _outside(ids: Tensor, offsets: Tensor) -> Tensor:
    return (ids < 0) | (ids >= offsets[1:] - offsets[:-1])


def _checked(ids: Tensor, offsets: Tensor) -> Tensor:
    outside = _outside(ids, offsets)
    if outside.any():
        row, field = outside.nonzero()[0].tolist()
        limit = int(offsets[field + 1] - offsets[field])
        raise IndexError(f"field {field} has {limit} ids, got {int(ids[row, field])} in row {row}")
    return ids + offsets[:-1]


# An operator, so that the check stays whole inside `torch.compile`.
torch.library.define("fastrec::field_rows", "(Tensor ids, Tensor offsets) -> Tensor")
torch.library.impl("fastrec::field_rows", "CPU", _checked)
torch.library.register_fake("fastrec::field_rows", lambda ids, offsets: ids + offsets[:-1])

"""The field layout: which columns of ids each field has, and which rows of the shared table."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastrec.ops._core.constants import lasting_tensor
from fastrec.ops._core.fast_path import can_skip_dispatcher

MODES = ("sum", "mean")
EMPTY = -1  # The id of an unused slot, in a field of several columns.


class FieldLayout(NamedTuple):
    """One field's place. The kernels read these members, in this order, from a layout tensor.

    Each is a number for one field, or a tensor `[E]` for the fields of all columns.
    """

    first_row: Any  # in the table
    size: Any  # the number of ids
    number: Any  # its index among the fields
    first_column: Any  # in the ids
    width: Any  # the number of columns


def expect_valid_fields(name: str, sizes: Sequence[int], widths: Sequence[int]) -> None:
    if not sizes or len(widths) != len(sizes) or min(sizes) < 1 or min(widths) < 1:
        raise ValueError(
            f"{name}: sizes is {list(sizes)} and widths is {list(widths)}; "
            "expected a number of at least 1 in both for each of one or more fields"
        )


def list_fields(sizes: Sequence[int], widths: Sequence[int]) -> list[FieldLayout]:
    fields, first_row, first_column = [], 0, 0
    for number, (size, width) in enumerate(zip(sizes, widths, strict=True)):
        fields.append(FieldLayout(first_row, size, number, first_column, width))
        first_row += size
        first_column += width
    return fields


def fields_by_column(sizes: Sequence[int], widths: Sequence[int], ids: Tensor) -> FieldLayout:
    """Returns the field of every column of `ids`. A traced call uses neither a cache nor NumPy."""
    if can_skip_dispatcher((ids,)):
        return FieldLayout(*layout(sizes, widths, ids.device).unbind(1))
    repeated = [list(field) for field in list_fields(sizes, widths) for _ in range(field.width)]
    return FieldLayout(*torch.tensor(repeated, dtype=torch.int64, device=ids.device).unbind(1))


def layout(sizes: Sequence[int], widths: Sequence[int], device: torch.device) -> Tensor:
    """Returns the kernels' layout tensor `[E, 5]`, with the `FieldLayout` of every column."""
    cached = _cpu_layouts if device == _CPU else _gpu_layouts
    return cached(tuple(sizes), tuple(widths), device)


def _build_layout(sizes: tuple[int, ...], widths: tuple[int, ...], device: torch.device) -> Tensor:
    expect_valid_fields("fastrec", sizes, widths)  # The registered operators come here unchecked.
    fields = np.array(list_fields(sizes, widths), dtype=np.int64)
    return lasting_tensor(fields.repeat(widths, axis=0), device)


_CPU = torch.device("cpu")
_cpu_layouts = functools.lru_cache(128)(_build_layout)  # Each batch may bring other widths.
_gpu_layouts = functools.cache(_build_layout)  # Never freed, as a CUDA graph may hold the address.


def bad_id_message(field: int, size: int, value: int) -> str:
    return f"field {field} has {size} ids, got {value}"

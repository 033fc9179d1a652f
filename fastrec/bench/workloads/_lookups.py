"""What the workloads that read an embedding table by ids share.

The benchmarks give each of N fields V ids, and the table a dense gradient. The tests give field i
V + i ids. With the option `wide`, every other field is a bag of up to three ids, which is averaged.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding

from fastrec.bench.workload import BATCH, DIM, FIELDS, Axis, Contract, Formula, Sizes, Variant
from fastrec.bench.workloads._constants import constant

IDS = Axis("ids in each field", (2, 20000))
AXES = {"B": BATCH, "N": FIELDS, "M": DIM, "V": IDS}
INPUTS = {"ids": "BN", "table": "RM"}  # R is the number of ids in all fields
LARGE = ((1021, 39, 16, 3000), (5001, 2, 37, 3), (300, 7, 1, 70000))
BAG_WIDTH = 3


# For the benchmarks.


def with_equal_fields(lookup: Formula) -> Formula:
    """Turns one of fastrec's look-ups into a function of the ids and the table alone."""

    def call(ids: Tensor, table: Tensor) -> Tensor:
        fields = ids.shape[1]
        return lookup(ids, table, (table.shape[0] // fields,) * fields)

    return call


def benchmark_inputs(B: int, N: int, M: int, V: int) -> list[Tensor]:
    table = torch.randn(N * V, M, requires_grad=True)
    return [torch.randint(V, (B, N)), table]


@functools.cache
def _cached_offsets(fields: int, rows: int, device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        return torch.arange(0, rows, rows // fields, device=device)


@constant
def _offsets(fields: int, rows: int, device: torch.device) -> Tensor:
    return _cached_offsets(fields, rows, device)


def plain_lookup(ids: Tensor, table: Tensor) -> Tensor:
    """Reads fields of equal size. Unlike fastrec, it lets an id reach into the next field."""
    return embedding(ids + _offsets(ids.shape[1], table.shape[0], ids.device), table)


# For the tests.


class Layout(NamedTuple):
    sizes: list[int]  # the ids in each field
    widths: list[int]  # the columns of each field


def layout_of(ids: Tensor, table: Tensor, wide: bool) -> Layout:
    """Works out from the shapes of the ids and the table how `contract_inputs` laid them out."""
    if ids.ndim != 2 or table.ndim != 2 or ids.shape[1] == 0:
        return Layout([1], [1])  # any layout will do, since the operation must refuse these
    widths: list[int] = []
    columns = ids.shape[1]
    while columns:
        widths.append(BAG_WIDTH if wide and len(widths) % 2 else 1)
        columns -= widths[-1]
    fields = range(len(widths))
    first_size = (table.shape[0] - sum(fields)) // len(fields)
    return Layout([first_size + field for field in fields], widths)


def contract_inputs(B: int, N: int, M: int, V: int, wide: bool, linear: bool) -> list[Tensor]:
    """Draws ids, a table of M columns and, if `linear`, one of first-order weights."""
    columns = []
    for field in range(N):
        if wide and field % 2:
            columns.append(torch.randint(-1, V + field, (B, BAG_WIDTH)))  # -1 is an empty slot
        else:
            columns.append(torch.randint(V + field, (B, 1)))
    rows = sum(V + field for field in range(N))
    inputs = [torch.cat(columns, 1), torch.randn(rows, M, requires_grad=True)]
    if linear:
        inputs.append(torch.randn(rows, 1, requires_grad=True))
    return inputs


def column_vectors(ids: Tensor, table: Tensor, wide: bool) -> Iterator[tuple[int, Tensor]]:
    """Yields each column's field, and its vectors divided by the number of ids in their bag."""
    sizes, widths = layout_of(ids, table, wide)
    parts = zip(ids.split(widths, 1), table.split(sizes), strict=True)
    for field, (bag, rows) in enumerate(parts):
        count = (bag >= 0).sum(1, keepdim=True).clamp(min=1)
        for column in bag.T:
            yield field, rows[column.clamp(min=0)].where(column[:, None] >= 0, 0) / count


def factorization_machine(
    ids: Tensor, table: Tensor, linear: Tensor, wide: bool, facing: Callable[[Tensor, int], Tensor]
) -> Tensor:
    """Loops over all pairs of columns. `facing(vector, j)` is the part that meets field j."""
    pairs = itertools.combinations(column_vectors(ids, table, wide), 2)
    first_order: Any = sum(weight[:, 0] for _, weight in column_vectors(ids, linear, wide))
    return first_order + sum((facing(a, j) * facing(b, i)).sum(1) for (i, a), (j, b) in pairs)


def contract(
    lookup: Formula,
    oracle: Formula,
    make_inputs: Callable[..., list[Tensor]],
    inputs: dict[str, str],
    large: tuple[Sizes, ...] = LARGE,
) -> Contract:
    """Returns the contract of one of fastrec's look-ups."""

    def call(ids: Tensor, table: Tensor, *linear: Tensor, wide: bool, **options: Any) -> Tensor:
        sizes, widths = layout_of(ids, table, wide)
        if linear:
            [options["linear"]] = linear
        return lookup(ids, table, sizes, widths=widths, mode="mean" if wide else "sum", **options)

    def operator_arguments(ids: Tensor, *tables: Tensor, wide: bool) -> tuple[Any, ...]:
        sizes, widths = layout_of(ids, tables[0], wide)
        values, mean, sparse = None, wide, False
        return ids, *tables, values, sizes, widths, mean, sparse

    return Contract(
        oracle=oracle,
        eager=oracle,
        small=(5, 4, 3, 3),
        awkward=((19, 9, 10, 5), (3, 2, 67, 9), (70, 3, 5, 1)),
        large=large,
        variants=(Variant({"wide": False}), Variant({"wide": True})),
        never_zero="NV",
        follows_autocast=False,
        inputs=inputs,
        make_inputs=make_inputs,
        function=call,
        operator_arguments=operator_arguments,
    )

"""What the operations that read a table by ids share: checks, and gradients by touched row."""

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from fastrec.backend import current
from fastrec.ops import _fields, _rows
from fastrec.ops._checks import accumulator, expect_alike, expect_device, expect_ids, expect_tensor
from fastrec.ops._operation import Operation, no_autocast
from fastrec.ops._registry import Operator, run_on, unwatched
from fastrec.ops._rows import RowGradients
from fastrec.ops.update_rows import add_rows

_embedding_backward = torch.ops.aten.embedding_backward.default  # which torch.compile can trace


class TableOperation(Operation):
    """Its inputs are `ids`, one or two tables, and `values`. Its backward launchers are

        cpu.sum_gradients(grad, *kept, sizes, widths, mean, rows, *sums) -> the number of rows
        gpu.row_gradients(grad, *kept, sizes, widths, mean, sparse, wanted) -> rows, sums by table

    The first gives each touched row once, ascending, or without `rows` dense gradients. The second
    gives a row for each entry, because only the host could allocate for the distinct ones.
    """

    options = ("int[] sizes", "int[] widths", "bool mean", "bool sparse")
    leader = 1
    casts = False

    def __init__(self) -> None:
        super().__init__()
        self._tables = range(1, self._count - 1)
        self._rows_op = Operator(
            f"{self.name}_rows",
            self._backward_schema,
            self._count - 1,
            self._padded_rows,
            self._check_backward,
        )

    def run(
        self,
        ids: Tensor,
        tables: tuple[Any, ...],
        values: Tensor | None,
        sizes: Iterable[int],
        widths: Iterable[int] | None,
        mode: str,
        sparse: bool,
    ) -> Tensor:
        """Takes the arguments as the public functions do."""
        options = self.parse_options(sizes, widths, mode, sparse)
        if values is not None and isinstance(tables[0], Tensor):
            expect_tensor(self.name, "values", values, "batch", "columns")
            values = values.to(accumulator(tables[0]))
            if values.requires_grad and torch.is_grad_enabled():  # no kernel has that gradient
                self.check(ids, *tables, values, *options)
                return self._plain(ids, *tables, values, *options)
        return self(ids, *tables, values, *options)

    def parse_options(
        self, sizes: Iterable[int], widths: Iterable[int] | None, mode: str, sparse: bool
    ) -> tuple[tuple[int, ...], tuple[int, ...], bool, bool]:
        """The public functions' options as those of the operator."""
        if mode not in _fields.MODES:
            raise ValueError(f"{self.name}: mode is {mode!r}; expected one of {_fields.MODES}")
        sizes = _whole_numbers(sizes)
        widths = (1,) * len(sizes) if widths is None else _whole_numbers(widths)
        return sizes, widths, mode == "mean", bool(sparse)

    def check(self, ids: Tensor, table: Tensor, *rest: Any) -> None:
        name, (*linear, values, sizes, widths, _, _) = self.name, rest
        expect_ids(name, "ids", ids, "batch", "columns")
        expect_tensor(name, "table", table, "rows", "dim")
        expect_device(name, "ids", ids, "table", table)
        _fields.expect_sound(name, sizes, widths)
        _expect_shape(name, "ids", ids, "batch", sum(widths))
        _expect_shape(name, "table", table, sum(sizes), "dim")
        if linear and linear[0] is not None:
            expect_tensor(name, "linear", linear[0], "rows", "1")
            _expect_shape(name, "linear", linear[0], table.shape[0], 1)
            expect_alike(name, "linear", linear[0], "table", table)
        if values is not None:
            expect_tensor(name, "values", values, "batch", "columns")
            _expect_shape(name, "values", values, *ids.shape)
            expect_device(name, "values", values, "table", table)

    def _plain(self, *args: Any) -> Tensor:
        with no_autocast(args[1].device.type):  # the formula widens rows, not the whole table
            return self.reference(*args).to(args[1].dtype)

    def _rows(self, grad: Tensor, args: Sequence[Any], needed: int) -> RowGradients:
        wanted = [bool(needed >> index & 1) for index in self._tables]
        if not (grad.is_cpu and current.kernels):
            return run_on(grad, self._gpu.row_gradients, grad, *args, wanted)
        most = _most_rows(args[0].shape[0], *map(tuple, args[-4:-2]))
        rows, sums = _rows.allocate(most, args[1 : self._count - 1], wanted)
        used = self._cpu.sum_gradients(grad, *args[:-1], rows, *sums)
        return rows[:used], [x if x is None else x[:used] for x in sums]

    def _backward(self, launch: bool, grad: Tensor, *args: Any) -> Any:
        """Dense gradients."""
        *given, needed = args
        if needed >> self._count - 1:
            raise ValueError(f"{self.name}: only the public function has a gradient for values")
        gradients = [grad.new_empty(0) for _ in self.inputs]
        for index in self._tables:
            if needed >> index & 1:
                gradients[index] = self.allocate_gradient(index, given[index])
        if launch and grad.is_cpu and current.kernels:
            wanted = [gradients[i] if needed >> i & 1 else None for i in self._tables]
            self._cpu.sum_gradients(grad, *given[:-1], None, *wanted)
        elif launch:
            rows, sums = self._rows(grad, given, needed)
            for index, own in zip(self._tables, sums, strict=True):
                if own is not None:
                    add_rows(gradients[index].zero_(), rows, own)
        return tuple(gradients)

    def _padded_rows(self, launch: bool, grad: Tensor, *args: Any) -> Any:
        """`_rows` with one for each entry, since a compiled graph must know its shapes."""
        *given, needed = args
        wanted = [bool(needed >> index & 1) for index in self._tables]
        rows, buffers = _rows.allocate(given[0].numel(), given[1 : self._count - 1], wanted)
        sums = [grad.new_empty(0) if x is None else x for x in buffers]
        if launch:
            found_rows, found = self._rows(grad, given, needed)
            used = len(found_rows)
            rows[:used], rows[used:] = found_rows, found_rows[-1] if used else 0
            for padded, own in zip(sums, found, strict=True):
                if own is not None:
                    padded[:used], padded[used:] = own, 0
        return rows, *sums

    def _gradients(self, grad: Tensor, args: Sequence[Any], needed: int) -> Any:
        if not args[-1]:
            return super()._gradients(grad, args, needed)
        if unwatched((grad, *args)):
            rows, sums = self._rows(grad, args, needed)
        else:
            rows, *sums = self._rows_op(grad, *args, needed)
        return [None] + [
            _sparse(rows, own, args[index]) if own is not None and needed >> index & 1 else None
            for index, own in zip(self._tables, sums, strict=True)
        ]

    def _differentiate_plain(
        self, grad: Tensor, inputs: Sequence[Tensor], options: Sequence[Any], indices: list[int]
    ) -> Any:
        found = super()._differentiate_plain(grad, inputs, (*options[:-1], False), indices)
        return [x.to_sparse(1) for x in found] if options[-1] else found


def _whole_numbers(numbers: Iterable[int]) -> tuple[int, ...]:
    if type(numbers) is tuple and not is_compiling() and type(sum(numbers)) is int:
        return numbers  # found in a tenth of the time
    return tuple(map(operator.index, numbers))


def _sparse(rows: Tensor, sums: Tensor, table: Tensor) -> Tensor:
    return _embedding_backward(sums, rows, table.shape[0], -1, False, True)


def _expect_shape(op: str, name: str, tensor: Tensor, *shape: int | str) -> None:
    for found, size in zip(tensor.shape, shape, strict=True):
        if not isinstance(size, str) and found != size:
            expected = ", ".join(map(str, shape))
            raise ValueError(f"{op}: {name} has shape {list(tensor.shape)}; expected [{expected}]")


@functools.lru_cache(64)
def _most_rows(batch: int, sizes: tuple[int, ...], widths: tuple[int, ...]) -> int:
    return sum(min(size, batch * width) for size, width in zip(sizes, widths, strict=True))

"""The base of the operations that read embedding tables by ids: checks, and gradients by row."""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from fastrec.ops._core.autocast import no_autocast
from fastrec.ops._core.backends import uses_cpp
from fastrec.ops._core.checks import (
    accumulation_dtype,
    expect_alike,
    expect_device,
    expect_ids,
    expect_shape,
    expect_tensor,
)
from fastrec.ops._core.description import Gradients
from fastrec.ops._core.fast_path import can_skip_dispatcher
from fastrec.ops._core.library import BackwardOperator
from fastrec.ops._core.operation import Operation
from fastrec.ops._core.trial import Trial, count_rows
from fastrec.ops._embedding import row_gradients
from fastrec.ops._embedding.fields import MODES, expect_valid_fields
from fastrec.ops._embedding.gpu_kernels import LookupKernels
from fastrec.ops._embedding.row_gradients import RowGradients
from fastrec.ops.update_rows import add_rows, sharing_sorts

TRIAL_IDS = 5  # in each field

# Unlike `torch.sparse_coo_tensor`, this way to make a sparse gradient can be compiled.
_embedding_backward = torch.ops.aten.embedding_backward.default


class EmbeddingOperation(Operation):
    """An operation with the arguments ids, table, values, sizes, widths, mean and sparse.

    Its differentiable arguments are tables: `table`, and perhaps `linear`. Their gradients are
    dense or sparse, so the backward launchers differ from those of other operations:

        cpu.backward(grad_out, <Saved>, <gradients>, rows=None) -> the number of rows
        gpu.backward(grad_out, <Saved>, rows, <gradients>)

    Given `rows`, the first lists each touched row once, in ascending order, and its gradients. The
    second gives a row for each entry, as counting the distinct ones would make the host wait.
    """

    dtype_from = "table"
    reads_ids = True
    gpu_kernels_type = LookupKernels

    def __init__(self) -> None:
        super().__init__()
        self._sparse_backward_operator = BackwardOperator(
            f"{self.name}_sparse_backward",
            self,
            1 + len(self.differentiable),
            allocate=self.gpu_kernels.allocate_gradients,
            launch=self._launch_padded_rows,
        )

    def parse_fields(
        self, sizes: Iterable[int], widths: Iterable[int] | None, mode: str
    ) -> tuple[tuple[int, ...], tuple[int, ...], bool]:
        """Turns a public function's sizes, widths and mode into `sizes`, `widths` and `mean`."""
        if mode not in MODES:
            raise ValueError(f"{self.name}: mode is {mode!r}; expected one of {MODES}")
        sizes = _as_ints(sizes)
        widths = (1,) * len(sizes) if widths is None else _as_ints(widths)
        return sizes, widths, mode == "mean"

    def look_up(self, args: Any) -> Tensor:
        """Calls the operation with `values` in the dtype of its sums."""
        if args.values is not None and isinstance(args.table, Tensor):
            expect_tensor(self.name, "values", args.values, "batch", "columns")
            dtype = accumulation_dtype(args.table)
            if args.values.dtype != dtype:
                args = args._replace(values=args.values.to(dtype))
            if args.values.requires_grad and torch.is_grad_enabled():
                self.check(args)
                return self.formula(args)  # No kernel has a gradient for the values.
        return self(args)

    def check(self, args: Any) -> None:
        name, ids, table = self.name, args.ids, args.table
        expect_ids(name, "ids", ids, "batch", "columns")
        expect_tensor(name, "table", table, "rows", "dim")
        expect_device(name, "ids", ids, "table", table)
        expect_valid_fields(name, args.sizes, args.widths)
        expect_shape(name, "ids", ids, "batch", sum(args.widths))
        expect_shape(name, "table", table, sum(args.sizes), "dim")
        if "linear" in self.differentiable and args.linear is not None:
            expect_tensor(name, "linear", args.linear, "rows", "1")
            expect_shape(name, "linear", args.linear, table.shape[0], 1)
            expect_alike(name, "linear", args.linear, "table", table)
        if args.values is not None:
            expect_tensor(name, "values", args.values, "batch", "columns")
            expect_shape(name, "values", args.values, *ids.shape)
            expect_device(name, "values", args.values, "table", table)

    def start_trial(self, args: Any, *more_batches: Tensor) -> Trial:
        per_row = args.ids.shape[1] * args.table.shape[1]
        return Trial(count_rows([args.ids, *more_batches], per_row), args)

    def trial_arguments(self, args: Any, trial: Trial) -> Any:
        """Gives each field a few ids. The kernels read the fields' sizes at run time."""
        sizes = tuple(min(size, TRIAL_IDS) for size in args.sizes)
        tables = {name: getattr(args, name) for name in self.differentiable}
        drawn = {
            name: trial.floats_like(x, sum(sizes)) for name, x in tables.items() if x is not None
        }
        if args.values is not None:
            drawn["values"] = trial.floats_like(args.values, trial.rows)
        ends = torch.tensor(sizes).repeat_interleave(torch.tensor(args.widths))
        ids = trial.ints_like(args.ids, (trial.rows, len(ends)), ends)
        return args._replace(ids=ids, sizes=sizes, **drawn)

    def formula(self, args: Any, function: Callable[..., Tensor] | None = None) -> Tensor:
        """Leaves the tables' dtype alone, since `reference` widens only the rows that it reads."""
        with no_autocast(args.table.device.type):
            return (function or self.reference)(*args).to(args.table.dtype)

    def formula_backward(self, grad_out: Tensor, saved: Any, needs: Sequence[bool]) -> Gradients:
        dense = super().formula_backward(grad_out, saved._replace(sparse=False), needs)
        if not saved.sparse:
            return dense
        return [None if gradient is None else gradient.to_sparse(1) for gradient in dense]

    def kernel_backward(self, grad_out: Tensor, saved: Any, needs: Sequence[bool]) -> Gradients:
        if not saved.sparse:
            return super().kernel_backward(grad_out, saved, needs)
        if can_skip_dispatcher((grad_out, *saved)):
            rows, values = self._launch_rows(grad_out, saved, needs)
        else:
            rows, *values = self._sparse_backward_operator.registered(grad_out, needs, *saved)
        return [
            _sparse_gradient(rows, table_values, saved.table.shape[0]) if needed else None
            for table_values, needed in zip(values, needs, strict=True)
        ]

    def launch_backward(self, grad_out: Tensor, saved: Any, needs: Sequence[bool]) -> Gradients:
        """Computes dense gradients. Triton's kernels give rows, which are added up here."""
        if uses_cpp(grad_out):
            return super().launch_backward(grad_out, saved, needs)
        gradients = self.allocate_gradients(saved, needs)
        rows, values = self._launch_rows(grad_out, saved, needs)
        with sharing_sorts():
            for gradient, table_values in zip(gradients, values, strict=True):
                if gradient is not None and table_values is not None:
                    add_rows(gradient.zero_(), rows, table_values)
        return gradients

    def _tables(self, saved: Any) -> list[Tensor]:
        return [getattr(saved, name) for name in self.differentiable]

    def _launch_rows(self, grad_out: Tensor, saved: Any, needs: Sequence[bool]) -> RowGradients:
        """Runs the backward kernel for the touched rows alone."""
        if not uses_cpp(grad_out):
            entry_rows, *entry_values = self.gpu_kernels.backward(grad_out, saved, needs)
            assert entry_rows is not None
            return RowGradients(entry_rows, entry_values)
        most = _max_touched_rows(saved.ids.shape[0], tuple(saved.sizes), tuple(saved.widths))
        rows, values = row_gradients.allocate(most, self._tables(saved), needs)
        count = self.backends.cpu.backward(grad_out, *saved, *values, rows=rows)
        return RowGradients(rows[:count], [None if x is None else x[:count] for x in values])

    def _launch_padded_rows(self, grad_out: Tensor, saved: Any, needs: Sequence[bool]) -> Gradients:
        """Gives one row for each entry, as a compiled graph must know its shapes."""
        touched = self._launch_rows(grad_out, saved, needs)
        if not uses_cpp(grad_out):
            return [touched.rows, *touched.values]
        rows, values = row_gradients.allocate(saved.ids.numel(), self._tables(saved), needs)
        row_gradients.pad_rows(rows, touched.rows)
        for padded, table_values in zip(values, touched.values, strict=True):
            if padded is not None and table_values is not None:
                row_gradients.pad_values(padded, table_values)
        return [rows, *values]


def _as_ints(numbers: Iterable[int]) -> tuple[int, ...]:
    # A sum of type int shows that all are Python ints, in a tenth of the time of a conversion.
    if type(numbers) is tuple and not is_compiling() and type(sum(numbers)) is int:
        return numbers
    return tuple(map(operator.index, numbers))


def _sparse_gradient(rows: Tensor, values: Tensor | None, table_rows: int) -> Tensor:
    padding_idx, scale_grad_by_freq, sparse = -1, False, True
    return _embedding_backward(values, rows, table_rows, padding_idx, scale_grad_by_freq, sparse)


@functools.lru_cache(64)
def _max_touched_rows(batch: int, sizes: tuple[int, ...], widths: tuple[int, ...]) -> int:
    return sum(min(size, batch * width) for size, width in zip(sizes, widths, strict=True))

"""The Triton side of a look-up, whose backward kernel gives a row of gradient for each entry."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fastrec.ops._core.description import Description, Gradients
from fastrec.ops._core.gpu_kernels import GpuKernels
from fastrec.ops._core.torch_compat import sparse_parts
from fastrec.ops._embedding import row_gradients


class LookupKernels(GpuKernels):
    """Its gradients are the entries' rows of the table `[B E]`, then `[B E, M]` for each table."""

    def allocate_gradients(self, saved: Any, needs: Sequence[bool]) -> Gradients:
        tables = [getattr(saved, name) for name in self.operation.differentiable]
        rows, values = row_gradients.allocate(saved.ids.numel(), tables, needs)
        return [rows, *values]

    def as_dense(self, saved: Any, gradients: Gradients) -> Gradients:
        rows, *values = gradients
        assert rows is not None

        def summed(entries: Tensor) -> Tensor:
            dense = torch.zeros(len(saved.table), entries.shape[1], dtype=torch.float32)
            return dense.index_add_(0, rows.cpu(), entries.cpu().float())

        return [None if x is None else summed(x) for x in values]

    def fill_by_formula(
        self, grad_out: Tensor, saved: Any, needs: Sequence[bool], gradients: Gradients
    ) -> None:
        rows, *values = gradients
        assert rows is not None
        sparse = Description.formula_backward(
            self.operation, grad_out, saved._replace(sparse=True), needs
        )
        for entries, gradient in zip(values, sparse, strict=True):
            if entries is not None and gradient is not None:
                indices, found = sparse_parts(gradient)
                row_gradients.pad_rows(rows, indices[0])
                row_gradients.pad_values(entries, found)

"""The synthetic inputs on which a new kernel proves itself, and the comparison of its results."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from fastrec.ops._core.autocast import is_float_tensor
from fastrec.ops._core.self_check import KernelFault
from fastrec.ops._core.torch_compat import tf32_enabled

MAX_ROWS = 67  # enough to fill a tile of 64 rows and to start a second
MIN_ROWS = 3
MAX_VALUES = 2**23  # A large model gets fewer rows, as the formula may copy its weights for each.
# The error that a right kernel stays far below, as a ratio of norms, by the least precise input.
TOLERANCES = {torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}
TF32_TOLERANCE = 1e-2
ALIGNMENT = 16  # Triton builds a kernel anew for a tensor that does not start at such an address.


class Trial:
    """Draws tensors for which Triton takes the same build as for the caller's.

    With `whole_numbers`, every sum is exact. That is for a function with kinks, such as a maximum,
    where rounding could send a right kernel's gradient another way than the formula's.
    """

    def __init__(self, rows: int, arguments: Iterable[Any], whole_numbers: bool = False) -> None:
        self.rows = rows
        self._whole_numbers = whole_numbers
        self._generator = torch.Generator().manual_seed(0)
        self._tolerance = max(TOLERANCES[x.dtype] for x in arguments if is_float_tensor(x))
        if tf32_enabled():
            self._tolerance = max(self._tolerance, TF32_TOLERANCE)

    def floats_like(self, tensor: Tensor, length: int | None = None) -> Tensor:
        """Returns values of about unit size. `length` replaces the size of the first axis."""
        shape = tensor.shape if length is None else (length, *tensor.shape[1:])
        values = torch.randn(shape, generator=self._generator, dtype=torch.float32)
        return laid_out_like(tensor, values.round() if self._whole_numbers else values)

    def ints_like(self, tensor: Tensor, shape: Sequence[int], end: int | Tensor) -> Tensor:
        """Returns numbers from 0 up to but not including `end`."""
        values = torch.randint(2**62, shape, generator=self._generator) % end
        # The launchers copy ids that are not contiguous, and the copy is aligned.
        source = tensor if tensor.is_contiguous() else tensor.new_empty(0)
        return laid_out_like(source, values, keep_strides=False)

    def compare(self, what: str, found: Tensor, expected: Tensor) -> None:
        """Raises `KernelFault` unless a kernel's result is close to the formula's."""
        in_range = expected.abs() < torch.finfo(found.dtype).max / 2  # float16 may overflow.
        error = (found.cpu().double() - expected).where(in_range, 0).norm()
        # A result of a few numbers can be near zero by chance, while its terms are of unit size.
        size = expected.where(in_range, 0).norm() + math.sqrt(self.rows)
        if not error <= self._tolerance * size:
            raise KernelFault(
                f"a newly compiled kernel disagrees with the formula: {what} is off by "
                f"{error / size:.2g} of its size, where {self._tolerance:g} is allowed"
            )


def count_rows(batches: Sequence[Tensor], values_per_row: int = 1) -> int:
    """Returns the number of rows for a trial of a call whose tensors with rows are `batches`."""
    rows = max(MIN_ROWS, min(MAX_ROWS, MAX_VALUES // max(values_per_row, 1)))
    # With other strides, more rows than the caller has could overlap, or take far more memory.
    all_dense = all(batch.stride(0) == math.prod(batch.shape[1:]) for batch in batches)
    return rows if all_dense else min(rows, len(batches[0]))


def laid_out_like(tensor: Tensor, values: Tensor, keep_strides: bool = True) -> Tensor:
    """Returns `values` with the device, dtype, alignment and strides of `tensor`."""
    strides = tensor.stride() if keep_strides else values.stride()
    offset = tensor.data_ptr() % ALIGNMENT // tensor.element_size()
    extent = 1 + sum(max(n - 1, 0) * step for n, step in zip(values.shape, strides, strict=True))
    made = tensor.new_empty(offset + extent).as_strided(values.shape, strides, offset)
    once = tuple(slice(None) if step else slice(1) for step in strides)  # of each repeated value
    made[once].copy_(values[once].to(tensor.dtype))
    return made


def exact_copy(value: Any) -> Any:
    """Returns a tensor's copy on the CPU, in float64 if it holds floats. Other values stay."""
    if not isinstance(value, Tensor):
        return value
    on_cpu = value.detach().to("cpu", copy=True)
    return on_cpu.double().requires_grad_() if value.is_floating_point() else on_cpu

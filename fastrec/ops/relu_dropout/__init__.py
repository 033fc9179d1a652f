"""All that stands between two matrix products of a network, in one pass."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fastrec.ops._checks import expect_alike, expect_device, expect_tensor
from fastrec.ops._operation import Operation, has_kernel
from fastrec.ops.relu_dropout import reference


class _ReluDropout(Operation):
    name = "relu_dropout"
    inputs = ("x", "bias?", "other?", "seed?")
    options = ("float p",)
    casts = False
    reference = staticmethod(reference.relu_dropout)

    def check(
        self, x: Tensor, bias: Tensor | None, other: Tensor | None, seed: Tensor | None, p: float
    ) -> None:
        expect_tensor(self.name, "x", x, "batch", "units")
        for name, term, axes in (("bias", bias, ("units",)), ("other", other, ("batch", "units"))):
            if term is None:
                continue
            expect_tensor(self.name, name, term, *axes)
            if term.shape != x.shape[-len(axes) :]:
                shapes = f"{list(term.shape)}; expected {list(x.shape[-len(axes) :])}"
                raise ValueError(f"relu_dropout: {name} has shape {shapes}")
            mixed = term.dtype == torch.float32 and x.element_size() == 2
            (expect_device if mixed else expect_alike)(self.name, name, term, "x", x)
        if not 0 <= p <= 1:
            raise ValueError(f"relu_dropout: p is {p}; expected a number from 0 to 1")
        like = (1,), torch.int64, x.device
        if seed is not None and (seed.shape, seed.dtype, seed.device) != like:
            raise ValueError("relu_dropout: expected a seed of one int64 on the device of x")

    def allocate(self, x: Tensor, *_: Any) -> Tensor:
        return x.new_empty(*x.shape)

    def _keep(self, ctx: Any, args: Sequence[Any], results: Sequence[Tensor]) -> None:
        """The result tells where the gradient passes, and the next layer keeps it anyway."""
        ctx.p = args[-1]
        ctx.save_for_backward(results[0], args[1])

    def _differentiate(self, ctx: Any, grad: Tensor, *_: Any) -> tuple[Tensor | None, ...]:
        (out, bias), wanted = ctx.saved_tensors, (*ctx.needs_input_grad, False, False)
        if torch.is_grad_enabled() or not has_kernel(grad):
            dx = torch.where(out <= 0, 0, grad * reference.gain(ctx.p))
            dbias = dx.sum(0)
        else:
            needed = (wanted[0] or wanted[2]) + 2 * wanted[1]
            dx, dbias = self._backward_op(grad, out, bias, None, None, ctx.p, needed)[:2]
        found = (dx, dbias, dx, None, None)
        return tuple(x if on else None for x, on in zip(found, ctx.needs_input_grad, strict=False))


_RELU_DROPOUT = _ReluDropout()


def relu_dropout(
    x: Tensor, bias: Tensor | None = None, other: Tensor | None = None, *, p: float = 0.0
) -> Tensor:
    """dropout(ReLU(x + bias + other), p) for `x` and `other` `[B, D]` and `bias` `[D]`.

    One number from torch's generator decides which values are dropped, so `torch.manual_seed`
    repeats them; they are not those that `nn.Dropout` would choose.

    >>> relu_dropout(torch.tensor([[1.0, -3.0]]), torch.ones(2))
    tensor([[2., 0.]])
    """
    drawn = p and isinstance(x, Tensor)
    seed = torch.randint(2**62, (1,), device=x.device) if drawn else None
    return _RELU_DROPOUT(x, bias, other, seed, float(p))

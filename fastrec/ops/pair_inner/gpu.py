"""`pair_inner` in Triton: each row's Gram matrix without its diagonal. See _triton/gram.py."""

from torch import Tensor

from fastrec.ops._triton.gram import gram_backward, gram_forward
from fastrec.ops._triton.strides import batch_outermost


def forward(f: Tensor, out: Tensor) -> None:
    gram_forward(batch_outermost(f), out, diagonal=False)


def backward(grad_out: Tensor, f: Tensor, grad_f: Tensor) -> None:
    gram_backward(batch_outermost(grad_out), batch_outermost(f), grad_f, diagonal=False)

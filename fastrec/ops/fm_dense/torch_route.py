"""`fm_dense` as one matrix product in torch, for a GPU that our kernel does not serve.

The reference formula stores every term zᵢ vᵢ. This one is as accurate without that, since it keeps
each row's largest term apart from the rest, as the kernels do.
"""

from torch import Tensor
from torch.nn import functional


def fm_dense(z: Tensor, v: Tensor) -> Tensor:
    squared_norms = v.square().sum(1)
    largest = (z.detach() * squared_norms.detach().sqrt()).abs_().argmax(1, keepdim=True)
    largest_term = z.gather(1, largest) * functional.embedding(largest[:, 0], v)
    z_rest = z.scatter(1, largest, 0.0)
    rest = z_rest @ v
    return (rest * (rest / 2 + largest_term)).sum(1) - z_rest.square() @ squared_norms / 2

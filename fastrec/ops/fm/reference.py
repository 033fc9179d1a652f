"""`fm` in plain PyTorch."""

from torch import Tensor


def fm(f: Tensor, reduce: bool = True) -> Tensor:
    # Multiplies each field by the sum of those before it. The usual (Σf)² − Σf² would cancel.
    pairs = (f[:, 1:] * f[:, :-1].cumsum(1)).sum(1)
    return pairs.sum(1) if reduce else pairs

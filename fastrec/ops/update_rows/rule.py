"""One update, of which SGD, Adagrad, RMSprop and Adam each use some stages; see reference.py."""

from typing import NamedTuple

from torch import Tensor


class States(NamedTuple):
    """Each has the shape of the weights. A stage whose state is None is left out."""

    mean: Tensor | None = None
    square: Tensor | None = None
    peak: Tensor | None = None  # the greatest `square` so far
    velocity: Tensor | None = None


class Rule(NamedTuple):
    """In the order of `UpdateRule` in csrc/kernels.h."""

    rate: float | Tensor  # these two may be numbers on the GPU, as a CUDA graph needs
    shrink: float | Tensor = 1.0
    sign: float = 1.0
    decay: float = 0.0
    mean_gain: float = 0.0
    square_keep: float = 1.0
    square_gain: float = 1.0
    eps: float = 0.0
    momentum: float = 0.0
    push: float = 1.0
    centered: bool = False
    nesterov: bool = False

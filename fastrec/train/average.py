"""A moving average of the weights, which evens out the optimizer's noise."""

import contextlib
from collections.abc import Iterator

from torch import Tensor, nn


class Average:
    """Exponential, with this `decay` at each update; with none, it is the weights themselves.

    An update goes over whole tables. So where those may be large, it comes only `per_epoch` times.
    """

    def __init__(self, model: nn.Module, decay: float = 0, per_epoch: int | None = None) -> None:
        named = model.named_parameters()
        self.weights = {name: p.detach() for name, p in named if p.requires_grad and decay}
        self.means = {name: weight.clone() for name, weight in self.weights.items()}
        self.decay, self.per_epoch = decay, per_epoch

    def due(self, before: int, after: int, rows: int) -> bool:
        """After a step that went from row `before` to row `after` of the epoch's `rows`."""
        times = self.per_epoch or rows
        return before * times // rows < after * times // rows

    def update(self, number: int) -> None:
        for name, weight in self.weights.items():
            self.means[name].lerp_(weight, max(1 - self.decay, 1 / number))

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        latest = {name: weight.clone() for name, weight in self.weights.items()}
        self._set(self.means)
        yield
        self._set(latest)

    def _set(self, values: dict[str, Tensor]) -> None:
        for name, weight in self.weights.items():
            weight.copy_(values[name])

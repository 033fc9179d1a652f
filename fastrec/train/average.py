"""A moving average of the weights, which evens out the optimizer's noise."""

import contextlib
from collections.abc import Iterator

import torch
from torch import nn

_SWAP_CHUNK = 1 << 20  # elements


class Average:
    """Exponential, with this `decay` at each update; with none, it is the weights themselves.

    An update goes over whole tables. So where those may be large, it comes only `per_epoch` times.
    """

    def __init__(self, model: nn.Module, decay: float = 0, per_epoch: int | None = None) -> None:
        named = model.named_parameters()
        self.weights = {name: p.detach() for name, p in named if p.requires_grad and decay}
        self.decay, self.per_epoch = decay, per_epoch
        self.restart()

    def restart(self) -> None:
        """Sets the averages to the current weights."""
        self.means = {name: weight.clone() for name, weight in self.weights.items()}

    def due(self, before: int, after: int, rows: int) -> bool:
        """After a step that went from row `before` to row `after` of the epoch's `rows`."""
        times = self.per_epoch or rows
        return before * times // rows < after * times // rows

    def update(self, number: int) -> None:
        for name, weight in self.weights.items():
            self.means[name].lerp_(weight, max(1 - self.decay, 1 / number))

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """Within the block, the model's weights are the averages."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        """Exchanges weights and averages in chunks, so that no whole table is copied."""
        for name, weight in self.weights.items():
            weight, mean = torch.atleast_1d(weight, self.means[name])
            rows = max(1, _SWAP_CHUNK * len(weight) // max(1, weight.numel()))
            scratch = torch.empty_like(weight[:rows])
            for weight_rows, mean_rows in zip(weight.split(rows), mean.split(rows), strict=True):
                latest = scratch[: len(weight_rows)].copy_(weight_rows)
                weight_rows.copy_(mean_rows)
                mean_rows.copy_(latest)

"""An exponential moving average (EMA) of the weights, which evens out the optimizer's noise.

`torch.optim.swa_utils.AveragedModel` does not serve: it copies the whole module and passes over
all of it at each update, frozen word vectors included, and its EMA rule has no warm-up.
"""

import contextlib
from collections.abc import Iterator

import torch
from torch import nn

_SWAP_CHUNK = 1 << 20  # elements


class EMA:
    """Averages a model's trainable weights with this `decay`. A decay of 0 turns averaging off.

    An update passes over whole embedding tables. Where those may be large, `updates_per_epoch`
    limits its cost; by default, there is one after every step.

    The first updates give a mean in which update n has about the weight n ** `power`. A higher
    power forgets the untrained weights sooner.
    """

    def __init__(
        self,
        model: nn.Module,
        decay: float = 0,
        updates_per_epoch: int | None = None,
        power: float = 0,
    ) -> None:
        self.decay, self.updates_per_epoch, self.power = decay, updates_per_epoch, power
        trainable = {name: p.detach() for name, p in model.named_parameters() if p.requires_grad}
        self.weights = trainable if decay else {}
        self.reset()

    def reset(self) -> None:
        """Sets the averages to the current weights."""
        self.averages = {name: weight.clone() for name, weight in self.weights.items()}

    def is_due(self, before: int, after: int, rows: int) -> bool:
        """Returns whether to update after a step from row `before` to row `after` of `rows`."""
        updates = self.updates_per_epoch or rows
        return before * updates // rows < after * updates // rows

    def update(self, count: int) -> None:
        """Makes update number `count`, which starts at 1."""
        rate = max(1 - self.decay, (1 + self.power) / (count + self.power))
        for name, weight in self.weights.items():
            self.averages[name].lerp_(weight, rate)

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """Puts the averages in place of the model's weights for the duration of the block."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        """Exchanges weights and averages in chunks, so that no whole table is copied."""
        for name, weight in self.weights.items():
            weight, average = torch.atleast_1d(weight, self.averages[name])
            rows = max(1, _SWAP_CHUNK * len(weight) // max(1, weight.numel()))
            scratch = torch.empty_like(weight[:rows])
            chunks = zip(weight.split(rows), average.split(rows), strict=True)
            for weight_rows, average_rows in chunks:
                latest = scratch[: len(weight_rows)].copy_(weight_rows)
                weight_rows.copy_(average_rows)
                average_rows.copy_(latest)

"""Batch norm in the trainer: statistics of the whole batch, and fresh ones for averaged weights."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed, nn

from fastrec.data.rows import RowSource
from fastrec.train.inference import MAX_BATCH_IDS, device_of

MIN_ROWS = 16  # A smaller batch is normalised by the running statistics, as its own are noise.
MAX_CALIBRATION_ROWS = 8192


class BatchNorms:
    """A model's batch norm layers, of which it may have none.

    If they are `frozen`, their statistics never change. A warm start needs that: statistics of the
    new rows alone would shift the scores of every row that is unlike them.
    """

    def __init__(self, model: nn.Module, frozen: bool = False) -> None:
        self._model, self._frozen = model, frozen
        self._layers = [x for x in model.modules() if isinstance(x, nn.BatchNorm1d)]

    def start_step(self, batch_rows: int) -> None:
        """Has the next call of the model use its own statistics, if the batch is large enough."""
        for layer in self._layers:
            layer.training = not self._frozen and batch_rows >= MIN_ROWS

    @torch.no_grad()
    def calibrate(self, rows: RowSource) -> None:
        """Sets the running statistics to those of a sample of `rows`, under the current weights.

        Averaged weights need this, as they are smaller and less noisy than those that training saw.
        """
        count = min(len(rows), MAX_CALIBRATION_ROWS, max(MIN_ROWS, 2 * MAX_BATCH_IDS // rows.width))
        if self._frozen or not self._layers or count < MIN_ROWS:
            return
        device = device_of(self._model)
        sample = np.random.default_rng(0).choice(len(rows), count, replace=False)
        self._model.eval()
        self.start_step(count)
        with self._overriding("momentum", [1.0] * len(self._layers)):
            rows.take(sample).to(device).call_model(self._model, slice(0, count), device)

    def shared(self, processes: int) -> contextlib.AbstractContextManager[None]:
        """Makes the statistics those of all processes' rows together while the block lasts.

        `nn.SyncBatchNorm` does not serve, since it runs only on GPUs.
        """
        if processes == 1:
            return contextlib.nullcontext()
        forwards = [functools.partial(_shared_forward, layer) for layer in self._layers]
        return self._overriding("forward", forwards)

    @contextlib.contextmanager
    def _overriding(self, name: str, values: list[Any]) -> Iterator[None]:
        """Gives each layer's attribute its value from `values` while the block lasts."""
        saved = [vars(layer).get(name) for layer in self._layers]
        for layer, value in zip(self._layers, values, strict=True):
            setattr(layer, name, value)
        try:
            yield
        finally:
            for layer, value in zip(self._layers, saved, strict=True):
                if value is None:
                    delattr(layer, name)
                else:
                    setattr(layer, name, value)


class _AllReduce(torch.autograd.Function):
    """Sums a tensor over the processes. Its gradient is summed over them too."""

    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        values = values.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(values)
        return values

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return _AllReduce.forward(ctx, grad)


def _shared_forward(layer: Any, x: Tensor) -> Tensor:
    """Computes `layer(x)` with the mean and the variance of every process's `x`."""
    if not layer.training:
        return nn.BatchNorm1d.forward(layer, x)
    variance, mean = (value.double() for value in torch.var_mean(x.float(), 0, correction=0))
    moments = torch.stack([torch.ones_like(mean), mean, variance + mean.square()])
    count, total, total_square = _AllReduce.apply(moments * len(x))
    mean = total / count
    variance = (total_square / count - mean.square()).clamp(min=0)
    with torch.no_grad():
        layer.running_mean.lerp_(mean.float(), layer.momentum)
        layer.running_var.lerp_((variance * count / (count - 1)).float(), layer.momentum)
        layer.num_batches_tracked.add_(1)
    scale = layer.weight * (variance + layer.eps).rsqrt().float()
    return torch.addcmul(layer.bias, x - mean.float(), scale).to(x.dtype)

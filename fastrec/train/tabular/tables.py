"""What happens to a tabular model's ids and embedding tables around each training step."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from fastrec import optim
from fastrec.nn import FieldEmbedding
from fastrec.optim._deferred import DeferredSteps
from fastrec.train.callbacks import Tables

ONE_HIDDEN_IN = 16  # of the values of the field whose turn it is
MIN_VALUES = 20  # A field with fewer values, like a weekday, rarely meets a new one.


def _for_small_arrays(tensor: Tensor) -> Any:
    """Returns a CPU tensor as a NumPy array, whose calls take a fraction of torch's time."""
    return tensor.numpy() if tensor.is_cpu else tensor


class UnseenValues:
    """Trains the ids that unseen values get, by treating a few known values as unseen in each step.

    Where every user has many rows, those ids would otherwise first be read when new users are
    scored. The fields take turns. The choice depends only on the step's number, so it is the same
    in every process, and after resuming.

    `unseen_ids` has, for each field and id, the id that its value would have if it were unseen.
    """

    def __init__(self, unseen_ids: Sequence[Tensor]) -> None:
        self._fields = [
            (field, ids)
            for field, ids in enumerate(unseen_ids)
            if (ids.cpu() != torch.arange(len(ids))).sum() >= MIN_VALUES
        ]

    def hide(self, ids: Tensor, widths: Sequence[int], step: int) -> Tensor:
        """Returns a batch's ids, with some values of one field replaced."""
        if not self._fields:
            return ids
        turn, position = divmod(step, len(self._fields))
        field, unseen_ids = self._fields[position]
        end = list(itertools.accumulate(widths))[field]
        ids = ids.clone()
        own = _for_small_arrays(ids)[:, end - widths[field] : end]
        # Empty slots stay, and so do ids out of range, for the look-up to report.
        known = own.clip(0, len(unseen_ids) - 1)
        is_hidden = (own == known) & (own % ONE_HIDDEN_IN == turn % ONE_HIDDEN_IN)
        own += is_hidden * (_for_small_arrays(unseen_ids)[known] - own)
        return ids


class TabularTables(Tables):
    """Hides some values from each step, and defers the steps of untouched rows until a read."""

    def __init__(self, model: nn.Module, optimizer: optim.Adam, unseen: UnseenValues) -> None:
        tables = [module for module in model.modules() if isinstance(module, FieldEmbedding)]
        self._widths, self._unseen = tables[0].widths, unseen
        self._deferred = DeferredSteps(optimizer, tables)

    def prepare(
        self, inputs: Sequence[Tensor], options: dict[str, Any], step: int
    ) -> Sequence[Tensor]:
        ids, *values = inputs
        widths = options.get("widths", self._widths)
        ids = self._unseen.hide(ids, widths, step)
        self._deferred.catch_up(ids, widths)
        return [ids, *values]

    def catch_up(self) -> None:
        self._deferred.catch_up_all()

"""A trained tabular model, which scores raw data."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from fastrec.data import DataError
from fastrec.data.options import FileOptions
from fastrec.data.tabular.fields import FeatureEncoding
from fastrec.train.callbacks import Watcher
from fastrec.train.inference import eval_view, outputs_and_targets
from fastrec.train.options import parse_options
from fastrec.train.settings import FILE_OPTIONS, TabularSettings
from fastrec.train.tabular.baseline import Constant
from fastrec.train.tabular.build import objective_for
from fastrec.train.tabular.options import weight_column

if TYPE_CHECKING:
    from fastrec.data.tabular.prepare import RowsToScore


@dataclass(frozen=True)
class TabularModel:
    """A trained model with its vocabularies. `module` is the PyTorch model.

    Data is a path, a frame or an array, as in training, and its columns are matched by name. The
    methods' `options` are the options for files. Scoring changes nothing, so threads may share the
    model.
    """

    kind: str
    settings: TabularSettings
    encoding: FeatureEncoding
    module: Any
    watcher: Watcher = field(default_factory=Watcher)

    def predict(self, data: Any, **options: Any) -> np.ndarray:
        """Returns a click probability, or a rating, for each row."""
        return np.concatenate([np.zeros(0, np.float32), *self.stream(data, **options)])

    def stream(self, data: Any, **options: Any) -> Iterator[np.ndarray]:
        """Gives `predict`'s scores in pieces. Every row is checked before the first piece."""
        rows = self._read(data, options).rows
        objective = objective_for(self.encoding)
        pieces = outputs_and_targets(eval_view(self.module), rows)
        return (objective.predictions(outputs).numpy() for outputs, *_ in pieces)

    def evaluate(
        self, data: Any, label: str | None = None, *, weight: str | None = None, **options: Any
    ) -> dict[str, Any]:
        """Returns the model's scores as `test`, and the training labels' mean's as `baseline`.

        Rows are weighted as in training, if they have that column. `weight` names another one, or
        none if it is "". The result's `weight` is then the column that was used. If many of some
        columns' values are unseen, `unseen` has their shares.
        """
        label = self.encoding.label.column if label is None else str(label)
        weight = None if weight is None else weight_column("weight", weight)
        found = self._read(data, options, label, weight)
        rows, objective = found.weighted_rows, objective_for(self.encoding)
        scores: dict[str, Any] = {
            "test": objective.scores(outputs_and_targets(eval_view(self.module), rows)),
            "baseline": objective.scores(outputs_and_targets(Constant(self.encoding), rows)),
        }
        if found.weight:
            scores["weight"] = found.weight
        if found.oov_rates:
            scores["unseen"] = found.oov_rates
        return scores

    def encode(self, data: Any, **options: Any) -> Tensor | tuple[Tensor, Tensor]:
        """Returns the ids that `module` takes; for libFM's rows, the ids and their values."""
        rows = self._read(data, options).rows
        if rows.widths and list(rows.widths) != self.encoding.widths:
            raise DataError(
                "some list is longer than any in training, so it does not fit the module's "
                "inputs; `predict` takes lists of any length"
            )
        ids, *values = rows.take(np.arange(len(rows))).batch(slice(None))
        return (ids, values[0]) if values else ids

    def _read(
        self,
        data: Any,
        options: dict[str, Any],
        label: str | None = None,
        weight: str | None = None,
    ) -> "RowsToScore":
        """Encodes the rows, and tells the watcher what a user should know of them."""
        from fastrec.data.tabular.prepare import rows_to_score  # needs Arrow

        files = FileOptions(**parse_options("scoring", FILE_OPTIONS, options))
        found = rows_to_score(data, files, self.encoding, label, weight)
        for note in found.notes:
            self.watcher.say(note)
        return found

"""PNN, FM, FFM and DeepFM on a table of clicks or ratings: training, and the trained model."""

import dataclasses
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from fastrec import models, optim
from fastrec.data import DataError
from fastrec.data.messages import option, plural
from fastrec.data.options import Columns, FileOptions, Split
from fastrec.data.synthetic import synthetic_clicks
from fastrec.data.tabular.fields import Encoding
from fastrec.data.tabular.splits import ClickData
from fastrec.train import linear, state
from fastrec.train.average import Average
from fastrec.train.checkpoint import Saved
from fastrec.train.loop import Trainer, Watcher, outputs
from fastrec.train.objective import Objective, Scores
from fastrec.train.room import built_if_it_fits
from fastrec.train.run import Result, Run
from fastrec.train.scoring import file_options, in_eval_mode
from fastrec.train.settings import (
    SETTINGS,
    TITLES,
    FmSettings,
    PnnSettings,
    SettingError,
    names,
    pick,
)

if TYPE_CHECKING:
    from fastrec.data.tabular.encode import StoredRows

AVERAGE_DECAY, AVERAGES_PER_EPOCH = 0.9, 16


def objective_of(encoding: Encoding) -> Objective:
    return Objective(encoding.label.task, encoding.label.mean, encoding.label.spread)


def _bias(encoding: Encoding) -> float:
    """A model starts from the training rows' click rate, or their mean rating."""
    label = encoding.label
    return math.log(label.mean / (1 - label.mean)) if label.task == "clicks" else 0.0


def build(kind: str, encoding: Encoding, settings: FmSettings) -> nn.Module:
    shape = {
        k: v for k, v in vars(settings).items() if k in ("dim", "hidden", "product", "dropout")
    }
    fields = {"widths": encoding.widths, "mode": encoding.mode, "sparse": True}
    model = getattr(models, TITLES[kind])(encoding.sizes, **shape, **fields)
    nn.init.constant_(model.bias, _bias(encoding))
    if isinstance(settings, PnnSettings) and settings.product in ("inner", "both"):
        with torch.no_grad():
            model.product.products["inner"].theta *= settings.inner_scale**0.5
            model.product.bias *= settings.inner_scale  # which centres that term
    return model


def trainer_of(model: nn.Module, encoding: Encoding, settings: FmSettings) -> Trainer:
    """Adam with decoupled weight decay, which spares the biases."""
    groups = [
        {
            "params": [p for p in model.parameters() if (p.dim() > 1) == decays],
            "weight_decay": decay,
        }
        for decays, decay in ((True, settings.weight_decay), (False, 0.0))
    ]
    optimizer = optim.Adam(groups, settings.learning_rate, decoupled_weight_decay=True)
    average = Average(model, AVERAGE_DECAY, AVERAGES_PER_EPOCH)
    return Trainer(model, optimizer, objective_of(encoding), settings, average)


def _encoding(saved: Saved) -> Encoding:
    with saved.trusted():
        arrays = {name: tensor.numpy() for name, tensor in saved.files["vocabulary"].items()}
        return Encoding.restored(saved.config["encoding"], arrays)


def _data(run: Run, known: Encoding | None, data: Any, validation: Any, test: Any) -> ClickData:
    if data is None:
        if unused := run.given.keys() & set(names(Columns, Split)):
            raise SettingError(f"{option(min(unused))} needs DATA to train on")
        run.begin([], list)
        return synthetic_clicks(seed=run.seed)
    from fastrec.data.tabular import prepare, version_1  # synthetic rows train without Arrow

    files, columns, split = (pick(kind, run.options) for kind in (FileOptions, Columns, Split))
    datasets = prepare.read_datasets([data, validation, test], files, columns, split, known)
    run.begin(
        [dataset and dataset.digest for dataset in datasets],
        lambda: [dataset and version_1.digest(dataset) for dataset in datasets],
    )
    return prepare.prepare(
        datasets, columns, split, run.seed, known=known, online=run.online, learn=not run.resumed
    )


def train(run: Run, source: Any, validation: Any, test: Any) -> Result:
    known = _encoding(run.saved) if run.saved else None
    data = _data(run, known, source, validation, test)
    detail = f"; {plural(len(data.sizes), 'field')}"
    if run.origin and known:
        detail += f"; {plural(sum(data.sizes) - sum(known.sizes), 'new value')}"
    run.introduce(data, [len(data.train), len(data.validation), len(data.test)], detail)
    settings, encoding = run.settings(data.train, data.validation), data.encoding
    torch.manual_seed(run.seed)
    model = built_if_it_fits(
        lambda: build(run.kind, encoding, settings),
        run.device,
        f"lower {option('dim')} or {option('hidden')}, raise {option('min_count')}, or leave "
        f"columns out with {option('ignore')}",
    )
    trainer = trainer_of(model, encoding, settings)
    run.config["encoding"], arrays = encoding.stored()
    if run.out:
        run.contents["vocabulary.safetensors"] = {
            name: torch.from_numpy(np.require(array, requirements="W"))
            for name, array in arrays.items()
        }
    sizes = [field.size for field in (known or encoding).fields]
    run.fit(
        trainer,
        data.train,
        data.validation,
        lambda _: state.field_growth(model, sizes, data.before),
    )
    report = run.report(trainer)
    report |= {"task": encoding.label.task, "unseen": data.unseen}
    scores = run.team.gather(None if run.team.rank else _scores(trainer, data, report["scored"]))[0]
    for note in scores["notes"]:
        run.watcher.say(note)
    report |= scores | {"notes": data.notes + scores["notes"]}
    return Result(TableModel(run.kind, settings, encoding, model.eval()), report)


def _scores(trainer: Trainer, data: ClickData, part: str) -> dict[str, Any]:
    """The model's and the baseline's scores; and again without rows that training has seen."""
    rows = {"training": data.train, "validation": data.validation, "test": data.test}[part]
    baseline = linear.fit_linear(data, trainer.objective, _bias(data.encoding), trainer.device)
    trainers = {"test": trainer, "baseline": baseline}
    scores: dict[str, Any] = {name: own.scores(rows) for name, own in trainers.items()}
    found = {name: find() for name, find in data.find_repeats.items()}
    scores["notes"] = [note for name, repeats in found.items() for note in repeats.notes(name)]
    if (repeats := found.get(part)) and repeats.share:
        apart = {name: own.scores(rows, repeats.is_new) for name, own in trainers.items()}
        scores["repeats"] = {"share": repeats.share, "new_rows": int(repeats.is_new.sum())} | apart
    return scores


@dataclasses.dataclass(frozen=True)
class TableModel:
    """A trained model with its vocabularies. `module` is the PyTorch model.

    Data is a path, a frame or an array, as in training, and its columns are matched by name. The
    `options` of the methods are `FileOptions`. Scoring changes nothing, so threads may share the
    model.
    """

    kind: str
    settings: FmSettings
    encoding: Encoding
    module: Any
    watcher: Watcher = dataclasses.field(default_factory=Watcher)

    @classmethod
    def restored(cls, saved: Saved, device: torch.device, watcher: Watcher) -> "TableModel":
        encoding = _encoding(saved)
        with saved.trusted():
            kind = saved.config["model"]
            settings = pick(SETTINGS[kind], saved.config["options"])
            module = build(kind, encoding, settings)
            module.load_state_dict(saved.files["weights"])
        return cls(kind, settings, encoding, module.to(device).eval(), watcher)

    def predict(self, data: Any, **options: Any) -> np.ndarray:
        """A click probability, or a rating, for each row."""
        return np.concatenate([np.zeros(0, np.float32), *self.stream(data, **options)])

    def stream(self, data: Any, **options: Any) -> Iterator[np.ndarray]:
        """The same in pieces. A broken row is refused before the first."""
        rows, objective = self._rows(data, None, options)[0], objective_of(self.encoding)
        pieces = outputs(in_eval_mode(self.module), rows)
        return (objective.predictions(found).numpy() for found, _ in pieces)

    def evaluate(self, data: Any, label: str | None = None, **options: Any) -> dict[str, Scores]:
        """Scores as `test`; and as `baseline`, those of the training labels' mean. If many of some
        columns' values are unseen, `unseen` has their shares."""
        label = self.encoding.label.column if label is None else str(label)
        rows, unseen = self._rows(data, label, options)
        objective, constant = objective_of(self.encoding), linear.Constant(_bias(self.encoding))
        pairs = {"test": in_eval_mode(self.module), "baseline": constant}.items()
        scores = {name: objective.scores(outputs(module, rows)) for name, module in pairs}
        return scores | {"unseen": unseen} if unseen else scores

    def encode(self, data: Any, **options: Any) -> Tensor | tuple[Tensor, Tensor]:
        """The ids that `module` takes; or for a model of libFM's rows, the ids and their values."""
        rows, own = self._rows(data, None, options)[0], self.encoding.widths
        if list(rows.widths or own) != own:
            raise DataError(
                "some list is longer than any in training, so it does not fit the module's "
                "inputs; `predict` takes lists of any length"
            )
        ids, *values = rows.take(np.arange(len(rows))).batch(slice(None))
        return (ids, values[0]) if values else ids

    def _rows(
        self, data: Any, label: str | None, options: dict[str, Any]
    ) -> tuple["StoredRows", dict[str, float]]:
        from fastrec.data.tabular.prepare import rows_to_score

        rows, unseen, notes = rows_to_score(data, file_options(options), self.encoding, label)
        for note in notes:
            self.watcher.say(note)
        return rows, unseen

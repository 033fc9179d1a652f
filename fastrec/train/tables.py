"""PNN, FM, FFM and DeepFM on a table of clicks or ratings: training, and the trained model."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import nn

from fastrec import models, optim
from fastrec.data.clicks import ClickData
from fastrec.data.fields import Encoding
from fastrec.data.options import Columns, Split
from fastrec.data.rows import FileRows
from fastrec.data.synthetic import synthetic_clicks
from fastrec.train import linear, state
from fastrec.train.average import Average
from fastrec.train.checkpoint import Saved
from fastrec.train.loop import Trainer, Watcher, outputs
from fastrec.train.objective import Objective, Scores
from fastrec.train.room import built_if_it_fits
from fastrec.train.run import Result, Run
from fastrec.train.settings import (
    SETTINGS,
    TITLES,
    FmSettings,
    PnnSettings,
    SettingError,
    names,
    pick,
)

AVERAGE_DECAY, AVERAGES_PER_EPOCH = 0.9, 16


def objective_of(encoding: Encoding) -> Objective:
    return Objective(encoding.task, encoding.mean, encoding.spread)


def _bias(encoding: Encoding) -> float:
    """A model starts from the training rows' click rate, or their mean rating."""
    return math.log(encoding.mean / (1 - encoding.mean)) if encoding.task == "clicks" else 0.0


def build(kind: str, encoding: Encoding, widths: list[int], settings: FmSettings) -> nn.Module:
    shape = {
        k: v for k, v in vars(settings).items() if k in ("dim", "hidden", "product", "dropout")
    }
    model = getattr(models, TITLES[kind])(encoding.sizes, **shape, widths=widths, sparse=True)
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
            raise SettingError(f"--{min(unused).replace('_', '-')} needs DATA to train on")
        run.begin([])
        return synthetic_clicks(seed=run.seed)
    from fastrec.data import prepare  # synthetic rows train without Arrow

    columns, split = pick(Columns, run.options), pick(Split, run.options)
    tables = prepare.read_tables([data, validation, test], columns.label, known)
    run.begin([table.digest if table else None for table in tables])
    return prepare.prepare(
        tables, columns, split, run.seed, known=known, online=run.online, learn=not run.resumed
    )


def train(run: Run, source: Any, validation: Any, test: Any) -> Result:
    known = _encoding(run.saved) if run.saved else None
    data = _data(run, known, source, validation, test)
    parts = {"training": data.train, "validation": data.validation, "test": data.test}
    added = f"; {sum(map(len, data.before)):,} new values" if run.origin else ""
    run.introduce(data, list(map(len, parts.values())), f"; {len(data.sizes)} fields{added}")
    settings, encoding = run.settings(data.train, data.validation), data.encoding
    torch.manual_seed(run.seed)
    model = built_if_it_fits(
        lambda: build(run.kind, encoding, data.widths, settings),
        run.device,
        "lower --dim or --hidden, raise --min-count, or --ignore columns",
    )
    trainer = trainer_of(model, encoding, settings)
    run.config["encoding"], arrays = encoding.stored()
    if run.out:
        run.contents["vocabulary.safetensors"] = {k: torch.tensor(v) for k, v in arrays.items()}
    sizes = (known or encoding).sizes
    run.fit(
        trainer,
        data.train,
        data.validation,
        lambda _: state.field_growth(model, sizes, data.before),
    )
    report, baseline = run.report(trainer), None
    rows = parts[report["scored"]]
    if run.team.rank == 0:
        baseline = linear.fit_linear(data, trainer.objective, _bias(encoding), run.device)
    own = baseline and {"test": trainer.scores(rows), "baseline": baseline.scores(rows)}
    report |= {"task": encoding.task} | run.team.gather(own)[0]
    return Result(TableModel(run.kind, settings, encoding, model.eval()), report)


@dataclasses.dataclass
class TableModel:
    """A trained model with its vocabularies. `module` is the PyTorch model.

    Data is a path, a frame or an array, as in training. Columns are matched by name.
    """

    kind: str
    settings: FmSettings
    encoding: Encoding
    module: Any
    watcher: Watcher = dataclasses.field(default_factory=Watcher)

    @classmethod
    def restored(cls, saved: Saved, device: torch.device) -> "TableModel":
        encoding = _encoding(saved)
        with saved.trusted():
            kind = saved.config["model"]
            settings = pick(SETTINGS[kind], saved.config["options"])
            module = build(kind, encoding, [1] * len(encoding.fields), settings)
            module.load_state_dict(saved.files["weights"])
        return cls(kind, settings, encoding, module.to(device).eval())

    def predict(self, data: Any) -> np.ndarray:
        """A click probability, or a rating, for each row."""
        return np.concatenate(list(self.stream(data)))

    def stream(self, data: Any) -> Iterator[np.ndarray]:
        """The same in pieces. A broken row is refused before the first."""
        rows, objective = self._rows(data, None), objective_of(self.encoding)
        return (objective.predictions(found).numpy() for found, _ in outputs(self.module, rows))

    def evaluate(self, data: Any, label: str | None = None) -> dict[str, Scores]:
        """Scores as `test`; and as `baseline`, those of the training labels' mean."""
        rows, objective = (
            self._rows(data, label or self.encoding.label),
            objective_of(self.encoding),
        )
        constant = linear.Constant(_bias(self.encoding))
        pairs = {"test": self.module, "baseline": constant}.items()
        return {name: objective.scores(outputs(module, rows)) for name, module in pairs}

    def _rows(self, data: Any, label: str | None) -> FileRows:
        from fastrec.data import prepare

        table = prepare.read_table(data, label, self.encoding)
        rows, widths = prepare.rows_to_score(table, self.encoding, label)
        for note in prepare.notes_of(table):
            self.watcher.say(note)
        if widths != list(self.module.embedding.widths):
            module = build(self.kind, self.encoding, widths, self.settings)
            module.load_state_dict(self.module.state_dict())
            self.module = module.to(self.module.bias.device).eval()
        return rows

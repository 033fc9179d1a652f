"""Forwards names that bench/ and tests/models still import."""

from typing import Any

from fastrec.train.loop import Trainer
from fastrec.train.registry import MODELS
from fastrec.train.tabular.build import build_model, build_trainer


class _Trainer(Trainer):
    average = property(fset=lambda self, ema: setattr(self, "ema", ema))


def build(kind: str, encoding: Any, settings: Any) -> Any:
    task: Any = MODELS[kind].task
    return build_model(task.model_class, encoding, settings)


def trainer_of(model: Any, encoding: Any, settings: Any) -> Trainer:
    trainer = build_trainer(model, encoding, settings)
    trainer.__class__ = _Trainer
    return trainer

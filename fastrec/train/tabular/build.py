"""Builds a tabular model for an encoding, and its trainer."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

from torch import nn

from fastrec import optim
from fastrec.data.tabular.fields import FeatureEncoding
from fastrec.train.ema import EMA
from fastrec.train.loop import Trainer
from fastrec.train.objective import LogLoss, Objective, SquaredError
from fastrec.train.settings import TabularSettings

EMA_DECAY, EMA_UPDATES_PER_EPOCH = 0.9, 16

ModelClass = Callable[..., nn.Module]


def objective_for(encoding: FeatureEncoding, negative_share: float = 1.0) -> Objective:
    """Returns the objective. One that is to train needs the `negative_share` of `EncodedData`."""
    label = encoding.label
    if label.task == "clicks":
        return LogLoss(negative_share)
    return SquaredError(label.mean, label.spread)


def initial_bias(encoding: FeatureEncoding) -> float:
    """Returns the output that predicts the training rows' click rate, or their mean rating."""
    label = encoding.label
    return math.log(label.mean / (1 - label.mean)) if label.task == "clicks" else 0.0


def architecture(settings: TabularSettings) -> dict[str, Any]:
    """Returns the settings that are the model's own, and so go to its constructor."""
    of_trainer = {field.name for field in dataclasses.fields(TabularSettings)}
    return {name: value for name, value in vars(settings).items() if name not in of_trainer}


def build_model(
    model_class: ModelClass, encoding: FeatureEncoding, settings: TabularSettings
) -> nn.Module:
    """Calls the model's constructor. Nothing alters the model afterwards."""
    return model_class(
        encoding.sizes,
        **architecture(settings),
        initial_bias=initial_bias(encoding),
        widths=encoding.widths,
        mode=encoding.mode,
        sparse=True,
    )


def build_trainer(
    model: nn.Module,
    encoding: FeatureEncoding,
    settings: TabularSettings,
    negative_share: float = 1.0,
) -> Trainer:
    """Uses Adam with decoupled weight decay, which leaves out the biases."""
    weights = [parameter for parameter in model.parameters() if parameter.dim() > 1]
    biases = [parameter for parameter in model.parameters() if parameter.dim() <= 1]
    groups = [
        {"params": weights, "weight_decay": settings.weight_decay},
        {"params": biases, "weight_decay": 0.0},
    ]
    optimizer = optim.Adam(groups, settings.learning_rate, decoupled_weight_decay=True)
    ema = EMA(model, EMA_DECAY, EMA_UPDATES_PER_EPOCH)
    return Trainer(model, optimizer, objective_for(encoding, negative_share), settings, ema)

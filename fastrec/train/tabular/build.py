"""Builds a tabular model for an encoding, and its trainer."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from fastrec import models, optim
from fastrec.data.tabular.fields import FeatureEncoding
from fastrec.nn import FieldEmbedding, PairLayer, ProductLayer
from fastrec.train.ema import EMA
from fastrec.train.inference import device_of
from fastrec.train.loop import Tensors, Trainer
from fastrec.train.objective import LogLoss, Objective, SquaredError
from fastrec.train.settings import TabularSettings
from fastrec.train.tabular.tables import TabularTables, UnseenValues

EMA_UPDATES_PER_EPOCH = 16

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
    """Calls the model's constructor."""
    return model_class(
        encoding.sizes,
        **architecture(settings),
        initial_bias=initial_bias(encoding),
        widths=encoding.widths,
        mode=encoding.mode,
        sparse=True,
    )


def linear_term(model: nn.Module) -> FieldEmbedding | None:
    """Returns the model's table of one weight for each id, if it has one."""
    table = getattr(model, "linear", None)
    return table if isinstance(table, FieldEmbedding) else None


@torch.no_grad()
def start_from_linear(model: Any, fitted: models.LR, is_validated: bool) -> Tensors:
    """Copies a fitted linear model into the model's linear term.

    Returns the `Trainer.fallback`, which sets an MLP's output layer to 0 so that only the linear
    term counts. Factorized interactions start near 0 anyway.

    Training itself starts from a random output layer, which learns faster. Without validation rows
    there is no fallback, so then it starts from 0 too.
    """
    model.linear.weight.copy_(fitted.linear.weight)
    model.bias.copy_(fitted.bias)
    if not hasattr(model, "mlp"):
        return {}
    output = model.mlp.layers[-1].weight
    if not is_validated:
        output.zero_()
    return {name: torch.zeros_like(x) for name, x in model.named_parameters() if x is output}


@torch.no_grad()
def start_from_fm(model: models.FNN, fm: models.FM) -> None:
    """Gives an FNN the embeddings of a trained FM.

    Batch norm ignores their scale, but the learning rate and the L2 penalty do not. So under it,
    they are scaled to the size of freshly initialised ones.
    """
    model.load_fm(fm)
    weight = model.embedding.weight
    if any(isinstance(layer, nn.BatchNorm1d) for layer in model.modules()) and weight.std() > 0:
        weight.mul_(FieldEmbedding.INITIAL_STD / weight.std())


def build_trainer(
    model: nn.Module,
    encoding: FeatureEncoding,
    settings: TabularSettings,
    negative_share: float = 1.0,
    unseen_ids: Sequence[np.ndarray] = (),
    layer_rate_share: float = 1.0,
) -> Trainer:
    """Uses Adam. `negative_share` and `unseen_ids` are those of `EncodedData`.

    All but the tables learn at `layer_rate_share` of the learning rate.
    """
    groups = _parameter_groups(model, settings, layer_rate_share * settings.learning_rate)
    optimizer = optim.Adam(groups, settings.learning_rate)
    ema = EMA(model, settings.ema_decay, EMA_UPDATES_PER_EPOCH, settings.ema_power)
    hidden = unseen_ids if settings.train_unseen else ()
    unseen = UnseenValues([torch.from_numpy(ids).to(device_of(model)) for ids in hidden])
    objective = objective_for(encoding, negative_share)
    tables = TabularTables(model, optimizer, unseen)
    return Trainer(model, optimizer, objective, settings, ema, tables=tables)


def _parameter_groups(
    model: nn.Module, settings: TabularSettings, layer_rate: float
) -> list[dict[str, Any]]:
    """Gives a table its L2 penalty if it has one, and any other matrix decoupled weight decay."""
    decay = {"weight_decay": settings.weight_decay, "decoupled_weight_decay": True}
    groups: list[dict[str, Any]] = []
    for table in model.modules():
        if isinstance(table, FieldEmbedding):
            l2 = settings.linear_l2 if table is linear_term(model) else settings.l2
            penalty = {"weight_decay": l2} if l2 else decay
            groups.append({"params": [table.weight], "all_rows": settings.all_rows, **penalty})
    tables = {group["params"][0] for group in groups}
    others = [parameter for parameter in model.parameters() if parameter not in tables]
    groups.append({"params": [x for x in others if x.dim() > 1], "lr": layer_rate, **decay})
    # Batch norm cancels a product layer's bias. Adam would scale its gradient's rounding errors up.
    cancelled = {
        layer.bias
        for layer in model.modules()
        if isinstance(layer, ProductLayer | PairLayer) and layer.activation.norm is not None
    }
    vectors = [x for x in others if x.dim() <= 1 and x not in cancelled]
    groups.append({"params": vectors, "lr": layer_rate})
    groups.append({"params": [x for x in others if x in cancelled], "lr": 0.0})
    return [group for group in groups if group["params"]]

"""A trainer's state as named tensors: saving it, resuming from it, and warm-starting from it.

`resume` and `warm_start` take the tensors out of the checkpoint, so that their memory is freed
before training begins.
"""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from fastrec.nn import FieldEmbedding
from fastrec.train.checkpoint.reader import Checkpoint
from fastrec.train.loop import Progress, Tensors, Trainer


class RowMap(NamedTuple):
    """How a weight that has gained rows is initialised from the old one. Each member has an entry
    for each row of the new weight."""

    source: Tensor  # the old row to copy; from the old row count on, a freshly initialised row
    is_old: Tensor  # whether the row is that old row itself, and so keeps its optimizer state


def capture(trainer: Trainer) -> dict[str, Tensors]:
    """Returns the tensor files of a checkpoint, or raises `Diverged` if a weight is not finite.

    `weights` are those to predict with. Training resumes from `latest` and `optimizer`.
    """
    latest, optimizer = trainer.model.state_dict(), {}
    for name, parameter in trainer.model.named_parameters():
        extremes = torch.stack(parameter.detach().aminmax())
        trainer.check_finite(extremes.sum().item(), "a weight")
        for key, value in trainer.optimizer.state.get(parameter, {}).items():
            optimizer[f"{name}/{key}"] = torch.as_tensor(value)
    averages = {f"average/{name}": value for name, value in trainer.ema.averages.items()}
    return {
        "weights": trainer.best_weights or latest,
        "latest": latest | averages,
        "optimizer": optimizer,
    }


def resume(trainer: Trainer, checkpoint: Checkpoint) -> None:
    """Puts the trainer in exactly the state that was saved."""
    trainer.progress = Progress(**checkpoint.config["progress"])
    latest, best = checkpoint.files.pop("latest"), checkpoint.files.pop("weights")
    for name, average in trainer.ema.averages.items():
        average.copy_(latest.pop(f"average/{name}"))
    trainer.model.load_state_dict(latest)
    has_best = trainer.progress.best_epoch or trainer.progress.loss_to_beat is not None
    trainer.best_weights = best if has_best else {}
    _load_optimizer(trainer, checkpoint.files.pop("optimizer"), {})


def warm_start(trainer: Trainer, checkpoint: Checkpoint, row_maps: Mapping[str, RowMap]) -> None:
    """Loads another run's best weights and its optimizer state. New rows have no momentum.

    Each file is dropped once it is used, so that this needs no more memory than a step.
    """
    del checkpoint.files["latest"]
    trainer.ema.averages.clear()
    _load_grown_weights(trainer, checkpoint.files.pop("weights"), row_maps)
    _load_optimizer(trainer, checkpoint.files.pop("optimizer"), row_maps)
    trainer.ema.reset()


def _load_grown_weights(trainer: Trainer, weights: Tensors, row_maps: Mapping[str, RowMap]) -> None:
    fresh = trainer.model.state_dict()
    for prefix, module in trainer.model.named_modules():
        if isinstance(module, FieldEmbedding):
            # Besides its table, its state has the fields' sizes, which must be the new ones.
            for name, value in module.state_dict(prefix=f"{prefix}.").items():
                if name not in row_maps:
                    weights[name] = value
    for name, row_map in row_maps.items():
        added_rows = fresh[name][len(weights[name]) :].cpu()
        weights[name] = torch.cat([weights[name], added_rows])[row_map.source]
    trainer.model.load_state_dict(weights)


def _load_optimizer(trainer: Trainer, stored: Tensors, row_maps: Mapping[str, RowMap]) -> None:
    by_parameter: dict[str, Tensors] = {}
    for stored_key, value in stored.items():
        name, _, key = stored_key.rpartition("/")
        if name in row_maps and value.dim():
            source, is_old = row_maps[name]
            value = value[source.where(is_old, 0)]
            value[~is_old] = 0  # A new row starts without optimizer state.
        elif row_maps:
            value = value.clone()  # one view would keep the whole file mapped in memory
        by_parameter.setdefault(name, {})[key] = value
    # An optimizer's state_dict numbers the parameters in the order of its groups.
    names = {parameter: name for name, parameter in trainer.model.named_parameters()}
    order = [names[p] for group in trainer.optimizer.param_groups for p in group["params"]]
    state = {index: by_parameter[name] for index, name in enumerate(order) if name in by_parameter}
    trainer.optimizer.load_state_dict(trainer.optimizer.state_dict() | {"state": state})

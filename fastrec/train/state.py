"""A trainer's state as named tensors, and the same state for a model whose tables have grown."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from fastrec.nn import FieldEmbedding
from fastrec.train.loop import Tensors, Trainer

# For each grown tensor: the row that each row starts as, in the old tensor or else past its end in
# the fresh one; and whether it is that very row.
Growth = dict[str, tuple[Tensor, Tensor]]


def capture(trainer: Trainer) -> dict[str, Tensors]:
    """`weights` are those to predict with. The rest is what training goes on from."""
    latest, optimizer = trainer.model.state_dict(), {}
    for name, parameter in trainer.model.named_parameters():
        extremes = torch.stack(parameter.detach().aminmax())
        trainer.expect_finite(extremes.sum().item(), "a weight")
        for key, value in trainer.optimizer.state.get(parameter, {}).items():
            optimizer[f"{name}/{key}"] = torch.as_tensor(value)
    means = {f"average/{name}": mean for name, mean in trainer.average.means.items()}
    return {"weights": trainer.best or latest, "latest": latest | means, "optimizer": optimizer}


def resume(trainer: Trainer, files: Mapping[str, Tensors]) -> None:
    latest = files["latest"]
    for name, mean in trainer.average.means.items():
        mean.copy_(latest.pop(f"average/{name}"))
    trainer.model.load_state_dict(latest)
    trainer.best = files["weights"] if trainer.progress.best_epoch else {}
    _load_optimizer(trainer, files["optimizer"], {})


def go_on(trainer: Trainer, files: Mapping[str, Tensors], growth: Growth) -> None:
    """Starts from another run's best weights and its optimizer. New rows have no momentum.

    Each part of `files` is emptied once it is used, so that this needs no more memory than a step.
    """
    trainer.average.means.clear()
    fresh, weights = trainer.model.state_dict(), files["weights"]
    for name, module in trainer.model.named_modules():
        if isinstance(module, FieldEmbedding):  # its other state is its sizes
            weights |= {
                k: v for k, v in module.state_dict(prefix=f"{name}.").items() if k not in growth
            }
    for name, (rows, _) in growth.items():
        weights[name] = torch.cat([weights[name], fresh[name][len(weights[name]) :].cpu()])[rows]
    trainer.model.load_state_dict(weights)
    weights.clear()
    _load_optimizer(trainer, files["optimizer"], growth)
    files["optimizer"].clear()
    trainer.average.restart()


def _load_optimizer(trainer: Trainer, stored: Tensors, growth: Growth) -> None:
    by_name: dict[str, Tensors] = {}
    for key, value in stored.items():
        name, _, part = key.rpartition("/")
        if name in growth and value.dim():
            rows, old = growth[name]
            value = value[rows * old].mul_(old[:, None])
        elif growth:
            value = value.clone()  # one view would keep the whole file mapped in memory
        by_name.setdefault(name, {})[part] = value
    names = {parameter: name for name, parameter in trainer.model.named_parameters()}
    order = [names[p] for group in trainer.optimizer.param_groups for p in group["params"]]
    state = {place: by_name[name] for place, name in enumerate(order) if name in by_name}
    trainer.optimizer.load_state_dict(trainer.optimizer.state_dict() | {"state": state})


def field_growth(model: nn.Module, sizes: list[int], before: list[np.ndarray]) -> Growth:
    """Each field had `sizes` ids. Each id starts as the one that its values had `before`, so that
    growing alone changes no score."""
    starts = np.cumsum([0, *sizes[:-1]])
    rows = [start + own for start, own in zip(starts, before, strict=True)]
    old = [own == np.arange(len(own)) for own in before]
    moves = torch.from_numpy(np.concatenate(rows)), torch.from_numpy(np.concatenate(old))
    tables = (name for name, module in model.named_modules() if isinstance(module, FieldEmbedding))
    return {f"{name}.weight": moves for name in tables}


def appended_growth(model: nn.Module, weights: Tensors) -> Growth:
    """For tables that gain rows at their end. Those start as they do in a new model."""
    return {
        name: (torch.arange(len(value)), torch.arange(len(value)) < len(weights[name]))
        for name, value in model.state_dict().items()
        if value.dim() and len(value) > len(weights[name])
    }

"""Runs a model over rows. With `eval_view`, this changes nothing that its owner can see."""

import contextlib
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from fastrec.data.rows import RowSource, iter_buffers, iter_masked_buffers
from fastrec.ops import raise_deferred_errors

MAX_BATCH_ROWS = 4096
MAX_BATCH_IDS = 64 * MAX_BATCH_ROWS  # so wide rows come in smaller batches


def device_of(model: nn.Module) -> torch.device:
    return next(model.parameters()).device


@torch.no_grad()
def outputs_and_targets(
    model: nn.Module, rows: RowSource, mask: np.ndarray | None = None
) -> Iterator[tuple[Tensor, Tensor, Tensor | None]]:
    """Yields the outputs, targets and weights of all rows, or those in `mask`, a buffer at a time.

    The model is put in evaluation mode. An id out of range raises before its buffer is yielded.
    """
    model.eval()
    device = device_of(model)
    size = max(1, min(MAX_BATCH_ROWS, MAX_BATCH_IDS // rows.width))
    for buffer in iter_buffers(rows, size) if mask is None else iter_masked_buffers(rows, mask):
        on_device = buffer.to(device)
        batches = (slice(start, start + size) for start in range(0, len(buffer), size))
        outputs = torch.cat([on_device.call_model(model, batch, device) for batch in batches])
        raise_deferred_errors()
        yield outputs.cpu(), buffer.targets, buffer.row_weights


def predict(model: nn.Module, rows: RowSource) -> Tensor:
    """Returns the model's outputs for all rows."""
    pieces = [outputs for outputs, *_ in outputs_and_targets(model, rows)]
    return torch.cat(pieces) if pieces else torch.zeros(0)


def eval_view[Module: nn.Module](module: Module) -> Module:
    """Returns the module in evaluation mode, without changing the mode of the module itself.

    If any part is in training mode, the result is a shallow copy, which shares the module's
    parameters, buffers and hooks.
    """
    if not any(part.training for part in module.modules()):
        return module
    view = object.__new__(type(module))
    vars(view).update(vars(module), training=False)
    # A module keeps its children in a dictionary, of which the view needs its own.
    for name, value in vars(module).items():
        if isinstance(value, dict) and any(isinstance(x, nn.Module) for x in value.values()):
            vars(view)[name] = {
                key: eval_view(child) if isinstance(child, nn.Module) else child
                for key, child in value.items()
            }
    return view


@contextlib.contextmanager
def preserving_rng_state(device: torch.device) -> Iterator[None]:
    """Restores torch's random generators, for the CPU and this device, after the block."""
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        yield

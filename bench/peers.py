"""Other libraries' layers and training steps, before and after `accelerate`, as Markdown tables."""

import copy
import tempfile
from pathlib import Path

import torch
from torch.utils._pytree import tree_leaves

from bench.markdown import show
from fastrec import accelerate
from fastrec.bench import report, timing
from tests.compare import error
from tests.peers.layers import layers
from tests.peers.models import MODELS, Setting, build

FIELDS, DIM, BATCH = 39, 10, 1024
SMALL = [(39, 10, 1), (39, 10, 16), (8, 16, 1), (8, 16, 16), (8, 16, 256)]  # fields, dim, batch
IDS, STEPS = 1000, 3


def steps_of(make, arguments, backward):
    pair = [original := make(), fast := copy.deepcopy(original)]
    accelerate(fast)
    grad = torch.randn_like(out := fast(*arguments))
    if error(out, original(*arguments)) > 1e-4:
        raise ArithmeticError(f"{fast} disagrees with the original")

    def step(layer):
        wanted = [x for x in (*tree_leaves(arguments), *layer.parameters()) if x.requires_grad]
        if backward:
            return lambda: torch.autograd.grad(layer(*arguments), wanted, grad)
        return torch.no_grad()(lambda: layer(*arguments))

    return dict(zip(("before", "after"), map(step, pair), strict=True))


def speedup(steps, seconds):
    times = timing.take_turns(steps, seconds)
    return times["before"] / times["after"], times


def cells(steps, seconds, calls=1):
    ratio, times = speedup(steps, seconds)
    peaks = " → ".join(f"{(timing.peak_bytes(step) or 0) / 1e6:.0f}" for step in steps.values())
    return [" → ".join(f"{t * 1e3 / calls:.3g}" for t in times.values()), f"{ratio:.1f}", peaks]


def layer_rows():
    for key, (make, inputs) in layers(FIELDS, DIM).items():
        ratios = []
        for fields, dim, batch in SMALL:
            small, small_inputs = layers(fields, dim)[key]
            ratios += [
                speedup(steps_of(small, small_inputs(batch), x), 0)[0] for x in (False, True)
            ]
        # The field-aware originals fill a whole gradient for each pair, and would take minutes.
        batch = BATCH // 16 if "FFM" in key[1] or "FieldAware" in key[1] else BATCH
        steps = steps_of(make, inputs(batch), True)
        yield [*key, str(batch), *cells(steps, 0.3), f"{min(ratios):.2f}"]


def model_rows(folder):
    for name in MODELS:
        batch = BATCH // 16 if "FFM" in name else BATCH
        ids = torch.randint(IDS, (STEPS * batch, FIELDS))
        labels = (torch.rand(len(ids)) < 0.25).float()
        setting = Setting(ids, labels, [IDS] * FIELDS, DIM, [400] * 3, batch, folder)
        (_, before), (model, after) = build(name, setting), build(name, setting)
        accelerate(model)
        yield [name, str(batch), *cells({"before": before, "after": after}, 1, STEPS)]


def main():
    measures = ["batch", "ms", "speed-up", "peak MB"]
    print(f"# `accelerate` on {report.machine('cpu')}\n")
    print("Written by `bench/peers.py`; [accelerate](../accelerate.md) gives the method.")
    with tempfile.TemporaryDirectory() as folder:
        show("Training steps", ["model", *measures], model_rows(Path(folder)))
    show("Layers", ["library", "layer", *measures, "least speed-up when small"], layer_rows())


if __name__ == "__main__":
    main()

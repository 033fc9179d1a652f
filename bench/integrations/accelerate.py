"""Times other libraries' training steps and layers, before and after `accelerate`."""

import copy
import tempfile
from pathlib import Path

import torch
from torch.utils._pytree import tree_leaves

from bench.results import output
from fastrec import accelerate
from fastrec.bench import report, timing
from tests.compare import error
from tests.peers.layers import layers
from tests.peers.models import MODELS, Setting, build

DIM, HIDDEN, IDS_IN_A_FIELD, STEPS_IN_AN_EPOCH = 10, [400] * 3, 1000, 3


def batch_for(name, batch):
    """Shrinks the batch for field-aware layers, whose originals fill a gradient for each pair."""
    return max(2, batch // 16) if "FFM" in name or "FieldAware" in name else batch


def layer_steps(make_layer, inputs, backward):
    """Returns a call of the original layer and one of an accelerated copy, once they agree."""
    original = make_layer()
    accelerated = copy.deepcopy(original)
    accelerate(accelerated)
    out = accelerated(*inputs)
    if error(out, original(*inputs)) > 1e-4:
        raise ArithmeticError(f"{accelerated} disagrees with the original")
    grad = torch.randn_like(out)

    def step_of(layer):
        trained = [x for x in (*tree_leaves(inputs), *layer.parameters()) if x.requires_grad]
        if backward:
            return lambda: torch.autograd.grad(layer(*inputs), trained, grad)
        return torch.no_grad()(lambda: layer(*inputs))

    return {"before": step_of(original), "after": step_of(accelerated)}


def measure(steps, seconds, calls_in_a_step=1):
    times = timing.take_turns(steps, seconds)
    return {
        "seconds": {name: time / calls_in_a_step for name, time in times.items()},
        "speedup": times["before"] / times["after"],
        "peak_bytes": {name: timing.peak_bytes(step) for name, step in steps.items()},
    }


def small_speedups(key, fields):
    """Yields a layer's speed-ups on small inputs, where Python's overhead decides."""
    shapes = [(fields, DIM, 1), (fields, DIM, 16), (8, 16, 1), (8, 16, 16), (8, 16, 256)]
    for field_count, dim, batch in shapes:
        make_layer, make_inputs = layers(field_count, dim)[key]
        for backward in (False, True):
            times = timing.take_turns(layer_steps(make_layer, make_inputs(batch), backward), 0)
            yield times["before"] / times["after"]


def layer_rows(options):
    for (library, name), (make_layer, make_inputs) in layers(options.fields, DIM).items():
        least = min(small_speedups((library, name), options.fields))
        batch = batch_for(name, options.batch)
        steps = layer_steps(make_layer, make_inputs(batch), backward=True)
        row = {"library": library, "layer": name, "batch": batch}
        yield row | measure(steps, 0.3) | {"least_small_speedup": least}


def model_rows(options, folder):
    for name in MODELS:
        batch = batch_for(name, options.batch)
        ids = torch.randint(IDS_IN_A_FIELD, (STEPS_IN_AN_EPOCH * batch, options.fields))
        labels = (torch.rand(len(ids)) < 0.25).float()
        sizes = [IDS_IN_A_FIELD] * options.fields
        setting = Setting(ids, labels, sizes, DIM, HIDDEN, batch, folder)
        _, original_epoch = build(name, setting)
        model, accelerated_epoch = build(name, setting)
        accelerate(model)
        epochs = {"before": original_epoch, "after": accelerated_epoch}
        yield {"model": name, "batch": batch} | measure(epochs, 1, STEPS_IN_AN_EPOCH)


def main():
    parser = output.parser(__doc__)
    parser.add_argument("--batch", type=int, default=1024)
    parser.add_argument("--fields", type=int, default=39)
    options = parser.parse_args()
    run = report.record("accelerate", "cpu", fields=options.fields)
    with tempfile.TemporaryDirectory() as folder:
        run["models"] = output.collect(model_rows(options, Path(folder)))
    run["layers"] = output.collect(layer_rows(options))
    output.finish(run, options.out)


if __name__ == "__main__":
    main()

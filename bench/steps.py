"""Whole training steps against plain PyTorch with sparse embeddings, as a Markdown table."""

import argparse
import itertools

import torch
from torch.nn.functional import binary_cross_entropy_with_logits as log_loss

from bench import clicks
from bench.markdown import show
from bench.plain_models import Plain
from fastrec import models, optim
from fastrec.bench import report, timing

PRODUCTS = ("pair", "inner", "outer", "both", "kernel")
NAMES = (*PRODUCTS, "deepfm", "fm", "ffm")
HIDDEN, DROPOUT, RATE = [400] * 3, 0.1, 1e-3
# Different rows in each step, so that none finds its embeddings in cache or is learnt by heart.
ROWS_DRAWN = 2**20


def build(name, sizes, device):
    torch.manual_seed(0)
    options = {"sparse": True, "device": device}
    if name in PRODUCTS:
        dim = 10 if name in ("pair", "kernel") else 16
        return models.PNN(sizes, dim, HIDDEN, product=name, dropout=DROPOUT, **options)
    if name == "deepfm":
        return models.DeepFM(sizes, 16, HIDDEN, dropout=DROPOUT, **options)
    return models.FM(sizes, 16, **options) if name == "fm" else models.FFM(sizes, 4, **options)


def stepper(model, optimizers, batches, half=False):
    batches = itertools.cycle(batches)

    def step():
        ids, labels = next(batches)
        with torch.autocast(ids.device.type, torch.bfloat16, enabled=half):
            loss = log_loss(model(ids), labels)
        for optimizer in optimizers:
            optimizer.zero_grad()
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()

    return step


def make_batches(sizes, batch, device="cpu"):
    ids = clicks.ids(sizes, ROWS_DRAWN)
    labels = clicks.clicks(sizes, ids)
    return list(zip(ids.to(device).split(batch), labels.to(device).split(batch), strict=True))


def contenders(name, sizes, batches, with_compile, half=False):
    ids = batches[0][0]
    ours = build(name, sizes, ids.device)
    steps = {"fastrec": stepper(ours, [optim.Adam(ours.parameters(), RATE)], batches, half)}
    with torch.no_grad():
        pair = [model.eval()(ids) for model in (ours, Plain(ours, False))]
    torch.testing.assert_close(*pair, rtol=1e-3, atol=1e-4)
    ours.train()
    for compiled in (False, True)[: 1 + with_compile]:
        plain = Plain(ours, compiled)
        step = stepper(plain, plain.optimizers(RATE), batches, half)
        steps["compiled" if compiled else "eager"] = step
    return steps


def title(name):
    return f"PNN, {name}" if name in PRODUCTS else {"deepfm": "DeepFM"}.get(name, name.upper())


def rows(options):
    sizes = clicks.sizes()
    batches = make_batches(sizes, options.batch, options.device)
    for name in options.names or NAMES:
        torch.compiler.reset()
        steps = contenders(name, sizes, batches, not options.eager, options.bfloat16)
        times = timing.take_turns(steps, options.seconds, options.device)
        cells = [
            f"{times[x] * 1e3:.3g}" if x in times else "" for x in ("fastrec", "eager", "compiled")
        ]
        ours, *plain = times.values()
        yield [title(name), *cells, f"{min(plain) / ours:.2f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of {NAMES}")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--batch", type=int, default=4096)
    parser.add_argument("--seconds", type=float, default=6, help="least time for each row")
    parser.add_argument("--eager", action="store_true", help="leave torch.compile out")
    parser.add_argument("--bfloat16", action="store_true", help="under autocast")
    options = parser.parse_args()
    kind = "bfloat16" if options.bfloat16 else "float32"
    heading = f"Steps of {options.batch:,} rows, {kind}: {report.machine(options.device)}"
    show(heading, ["", "fastrec ms", "eager ms", "compiled ms", "× best plain"], rows(options))


if __name__ == "__main__":
    main()

"""Whole training steps against plain PyTorch with sparse embeddings, as a Markdown table."""

import argparse
import itertools

import torch
from torch.nn.functional import binary_cross_entropy_with_logits as log_loss
from torch.nn.functional import mse_loss

from bench import clicks
from bench.markdown import show
from bench.plain_models import Plain, in_plain_pytorch
from fastrec import models, optim
from fastrec.bench import baselines, report, texts, timing
from fastrec.train.settings import TITLES

PRODUCTS = ("pair", "inner", "outer", "both", "kernel")
NAMES = (*PRODUCTS, "deepfm", "fm", "ffm", "deepconn")
HIDDEN, DROPOUT, RATE = [400] * 3, 0.1, 1e-3
# Different rows in each step, so that none finds its embeddings in cache or is learnt by heart.
ROWS_DRAWN = 2**20
TEXTS, LENGTH = 128, 500  # DeepCoNN's batch, beside one of 4,096 clicks


def build(name, sizes, device):
    torch.manual_seed(0)
    options = {"sparse": True, "device": device}
    if name in PRODUCTS:
        dim = 10 if name in ("pair", "kernel") else 16
        return models.PNN(sizes, dim, HIDDEN, product=name, dropout=DROPOUT, **options)
    if name == "deepfm":
        return models.DeepFM(sizes, 16, HIDDEN, dropout=DROPOUT, **options)
    return models.FM(sizes, 16, **options) if name == "fm" else models.FFM(sizes, 4, **options)


def stepper(model, optimizers, batches, half=False, criterion=log_loss):
    batches = itertools.cycle(batches)

    def step():
        ids, labels = next(batches)
        with torch.autocast(ids.device.type, torch.bfloat16, enabled=half):
            loss = criterion(model(ids), labels)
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


def text_contenders(batch, device, with_compile, half=False):
    """DeepCoNN on full documents with frozen word vectors."""
    tokens, words = texts.make(8 * batch, LENGTH, False)
    documents = tokens.to(device).view(4, 2, batch, LENGTH)
    batches = [(pair, torch.randn(batch, device=device)) for pair in documents]
    ours = models.DeepCoNN(torch.randn(words, 300) / 300**0.5, device=device)
    found = {"fastrec": ours}
    rewrite = baselines.text_cnn_projected if device == "cpu" else baselines.text_cnn_whole_table
    for name, eager in {"convolution": baselines.text_cnn_conv2d, "projection": rewrite}.items():
        forms = {name: eager, f"{name}, compiled": baselines.compiled(eager)}
        for form, formula in list(forms.items())[: 1 + with_compile]:
            found[form] = in_plain_pytorch(ours, lambda x, _, *rest, f=formula: f(x, *rest))
    expected = ours.eval()(*documents[0])
    steps = {}
    for name, model in found.items():
        torch.testing.assert_close(model.eval()(*documents[0]), expected, rtol=1e-3, atol=1e-4)
        model.train()
        optimizer = (optim if model is ours else torch.optim).RMSprop(model.parameters(), RATE)
        steps[name] = stepper(lambda x, m=model: m(*x), [optimizer], batches, half, mse_loss)
    return steps


def title(name):
    return f"PNN, {name}" if name in PRODUCTS else TITLES[name]


def rows(options):
    sizes = clicks.sizes()
    batches = make_batches(sizes, options.batch, options.device)
    for name in options.names or NAMES:
        torch.compiler.reset()
        how = not options.eager, options.bfloat16
        if name == "deepconn":
            steps = text_contenders(max(1, options.batch * TEXTS // 4096), options.device, *how)
        else:
            steps = contenders(name, sizes, batches, *how)
        yield cells(name, timing.take_turns(steps, options.seconds, options.device))


def cells(name, times):
    ours, *plain = times.values()
    rivals = "; ".join(f"{x} {t * 1e3:.3g}" for x, t in times.items() if x != "fastrec")
    return [title(name), f"{ours * 1e3:.3g}", f"{min(plain) / ours:.2f}", rivals]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of {NAMES}")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--batch", type=int, default=4096)
    parser.add_argument("--seconds", type=float, default=6, help="least time for each row")
    parser.add_argument("--eager", action="store_true", help="leave torch.compile out")
    parser.add_argument("--bfloat16", action="store_true", help="under autocast")
    options = parser.parse_args()
    torch.backends.cudnn.allow_tf32 = False  # equal precision
    kind = "bfloat16" if options.bfloat16 else "float32"
    heading = f"Steps of {options.batch:,} rows, {kind}: {report.machine(options.device)}"
    show(heading, ["", "fastrec ms", "× best plain", "plain ms"], rows(options))


if __name__ == "__main__":
    main()

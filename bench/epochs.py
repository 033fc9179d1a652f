"""An epoch of FM and of FFM against xLearn, on a synthetic log, with the test log loss of each.

Reading the file is left out on both sides. Both use Adagrad, on torch's number of threads. Each
side's loss is the least over its settings below and over the epochs.
"""

import functools
import re
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits as log_loss

from bench import clicks, steps
from bench.markdown import show
from fastrec import optim
from fastrec.bench import report

TRAIN, TEST, EPOCHS, TURNS = 500_000, 100_000, 3, 2
BATCHES = (4096, 16384)
OUR_SETTINGS = ((0.03, 1e-5), (0.03, 1e-6), (0.1, 1e-6))  # rate, first value of Adagrad's sums
THEIR_SETTINGS = ((0.2, True), (0.5, True), (0.02, False), (0.005, False))  # rate, normalised

# In a process of its own, since it reports on the C library's standard output.
XLEARN = """
import os, sys, xlearn
os.environ.setdefault("USER", "bench")  # it aborts without one
kind, folder, rate, normalised, tested, epochs, threads = sys.argv[1:]
model = getattr(xlearn, f"create_{kind}")()
model.setTrain(f"{folder}/train"), model.disableEarlyStop()
if tested == "True":
    model.setValidate(f"{folder}/test")
if normalised == "False":
    model.disableNorm()
settings = {"task": "binary", "lr": float(rate), "k": 16 if kind == "fm" else 4, "opt": "adagrad"}
settings |= {"epoch": int(epochs), "nthread": int(threads), "log": f"{folder}/log"}
model.fit(settings, "none")
"""


def theirs(name, folder, setting, tested):
    """For each epoch, the test loss if `tested`, or else the seconds."""
    arguments = map(str, (name, folder, *setting, tested, EPOCHS, torch.get_num_threads()))
    done = subprocess.run(
        [sys.executable, "-c", XLEARN, *arguments], capture_output=True, text=True, check=True
    )
    lines = re.findall(r"%.*\]\S* +\d+((?: +\S+){2,3})$", done.stdout, re.MULTILINE)
    return [float(line.split()[1]) for line in lines]


def ours(name, sizes, train, test, batch_size, setting, tested):
    model = steps.build(name, sizes, "cpu")
    optimizer = optim.Adagrad(model.parameters(), setting[0], initial_accumulator_value=setting[1])
    for _ in range(EPOCHS):
        start = time.perf_counter()
        for batch in torch.randperm(TRAIN).split(batch_size):
            ids, labels = (x.index_select(0, batch) for x in train)
            optimizer.zero_grad()
            log_loss(model(ids), labels).backward()
            optimizer.step()
        with torch.no_grad():
            yield (
                log_loss(model(test[0]), test[1]).item() if tested else time.perf_counter() - start
            )


def rows(folder):
    sizes = clicks.sizes()
    ids = clicks.ids(sizes, TRAIN + TEST)
    labels = clicks.clicks(sizes, ids)
    train, test = zip(ids.int().split(TRAIN), labels.split(TRAIN), strict=True)
    line = " ".join(["%d", *(f"{field}:%d:1" for field in range(len(sizes)))])
    for part, (own, targets) in {"train": train, "test": test}.items():
        np.savetxt(f"{folder}/{part}", np.c_[targets.long(), own + clicks.offsets(sizes)], line)
    for name in sys.argv[1:] or ("fm", "ffm"):
        sides = {"xLearn": (functools.partial(theirs, name, folder), THEIR_SETTINGS)} | {
            f"fastrec, batches of {size:,}": (
                functools.partial(ours, name, sizes, train, test, size),
                OUR_SETTINGS,
            )
            for size in BATCHES
        }
        best = {
            side: min((min(run(x, True)), x) for x in settings)
            for side, (run, settings) in sides.items()
        }
        seconds = {side: [] for side in sides}
        for side in [*sides] * TURNS:
            seconds[side] += sides[side][0](best[side][1], False)
        rates = {side: TRAIN / statistics.median(times) for side, times in seconds.items()}
        for side, (loss, setting) in best.items():
            speed = f"{rates[side]:,.0f}", f"{rates[side] / rates['xLearn']:.2f}"
            yield [name.upper(), side, *speed, f"{loss:.4f}", str(setting)]


def main():
    header = ["", "", "rows/s", "× xLearn", "test log loss", "setting"]
    with tempfile.TemporaryDirectory() as folder:
        show(f"Epochs: {report.machine('cpu')}", header, rows(folder))


if __name__ == "__main__":
    main()

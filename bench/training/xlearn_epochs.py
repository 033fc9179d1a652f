"""Times an epoch of FM and of FFM against xLearn on a synthetic log, with their test log losses.

Reading the file is left out on both sides. Both use Adagrad, on torch's number of threads, and
fastrec takes batches of 4,096. Each side's loss is the least over its settings and over the epochs,
and that setting is then timed.
"""

import re
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np
import torch
from torch.nn.functional import binary_cross_entropy_with_logits as log_loss

from bench.results import output
from bench.synthetic import clicks
from bench.training import steps
from fastrec import optim
from fastrec.bench import report

MODELS, EPOCHS, TURNS = ("fm", "ffm"), 3, 2

# xLearn runs in a process of its own, since it reports on the C library's standard output.
XLEARN_PROGRAM = """
import os, sys, xlearn
os.environ.setdefault("USER", "bench")  # it aborts without one
kind, folder, rate, normalised, tested, epochs, threads = sys.argv[1:]
model = getattr(xlearn, f"create_{kind}")()
model.setTrain(f"{folder}/train")
model.disableEarlyStop()
if tested == "True":
    model.setValidate(f"{folder}/test")
if normalised == "False":
    model.disableNorm()
settings = {"task": "binary", "lr": float(rate), "k": 16 if kind == "fm" else 4, "opt": "adagrad"}
settings |= {"epoch": int(epochs), "nthread": int(threads), "log": f"{folder}/log"}
model.fit(settings, "none")
"""


class XLearn:
    """Trains xLearn on the files `train` and `test` in a folder."""

    settings = tuple(
        {"lr": lr, "normalised": normalised}
        for lr, normalised in [(0.2, True), (0.5, True), (0.02, False), (0.005, False)]
    )

    def __init__(self, model, folder):
        self.model, self.folder = model, folder

    def epochs(self, setting, tested):
        """Returns each epoch's test loss if `tested`, or else its seconds."""
        arguments = self.model, self.folder, setting["lr"], setting["normalised"], tested, EPOCHS
        command = [sys.executable, "-c", XLEARN_PROGRAM, *arguments, torch.get_num_threads()]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)
        # An epoch's line ends with its training loss, its test loss if any, and its seconds.
        lines = re.findall(r"%.*\]\S* +\d+((?: +\S+){2,3})$", done.stdout, re.MULTILINE)
        return [float(line.split()[1]) for line in lines]


class Fastrec:
    """Trains fastrec's model on `train` and `test`, each of which is (ids, labels).

    It takes each step by `train_step` if `fused`, and otherwise by the usual calls of autograd.
    """

    settings = tuple(
        {"lr": lr, "initial_accumulator_value": value}
        for lr, value in [(0.03, 1e-5), (0.03, 1e-6), (0.1, 1e-6)]
    )

    def __init__(self, model, sizes, train, test, fused):
        self.model, self.sizes, self.train, self.test, self.fused = model, sizes, train, test, fused

    def epochs(self, setting, tested):
        """Yields each epoch's test loss if `tested`, or else its seconds."""
        model = steps.build_model(self.model, self.sizes)
        optimizer = optim.Adagrad(model.parameters(), **setting)
        (ids, labels), (test_ids, test_labels) = self.train, self.test
        for _ in range(EPOCHS):
            start = time.perf_counter()
            for batch in torch.randperm(len(ids)).split(steps.BATCH):
                batch_ids, batch_labels = ids.index_select(0, batch), labels.index_select(0, batch)
                if self.fused:
                    model.train_step(optimizer, batch_ids, batch_labels)
                else:
                    optimizer.zero_grad()
                    log_loss(model(batch_ids), batch_labels).backward()
                    optimizer.step()
            result = time.perf_counter() - start
            if tested:
                with torch.no_grad():
                    result = log_loss(model(test_ids), test_labels).item()
            yield result


def write_libffm(path, sizes, ids, labels):
    line = " ".join(["%d", *(f"{field}:%d:1" for field in range(len(sizes)))])
    np.savetxt(path, np.c_[labels.long(), ids + clicks.offsets(sizes)], line)


def tune(trainer):
    """Returns the least test loss, and the setting that gave it."""
    losses = [min(trainer.epochs(setting, tested=True)) for setting in trainer.settings]
    return min(losses), trainer.settings[losses.index(min(losses))]


def rows(options, folder):
    sizes = clicks.field_sizes(options.table_rows)
    counts = [options.rows, options.rows // 5]  # for training and for the test
    ids = clicks.draw_ids(sizes, sum(counts))
    labels = clicks.draw_labels(sizes, ids)
    train, test = zip(ids.int().split(counts), labels.split(counts), strict=True)
    write_libffm(f"{folder}/train", sizes, *train)
    write_libffm(f"{folder}/test", sizes, *test)
    for model in options.names or MODELS:
        trainers = {"xLearn": XLearn(model, folder)}
        for way, fused in {"train_step": True, "autograd": False}.items():
            trainers[f"fastrec, {way}"] = Fastrec(model, sizes, train, test, fused)
        tuned = {name: tune(trainer) for name, trainer in trainers.items()}
        seconds = {name: [] for name in trainers}
        for _ in range(TURNS):
            for name, (_, setting) in tuned.items():
                seconds[name] += trainers[name].epochs(setting, tested=False)
        rates = {name: options.rows / statistics.median(times) for name, times in seconds.items()}
        for name, (loss, setting) in tuned.items():
            yield {
                "model": model.upper(),
                "trainer": name,
                "rows_per_second": rates[name],
                "speedup": rates[name] / rates["xLearn"],
                "test_log_loss": loss,
                "setting": setting,
            }


def main():
    parser = output.parser(__doc__)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(MODELS)}")
    parser.add_argument("--rows", type=int, default=500_000, help="in an epoch")
    parser.add_argument(
        "--table-rows", type=int, default=clicks.TABLE_ROWS, help="ids in all fields"
    )
    options = parser.parse_args()
    output.check_names(parser, options.names, MODELS)
    run = report.record(
        "xlearn_epochs", "cpu", training_rows=options.rows, table_rows=options.table_rows
    )
    with tempfile.TemporaryDirectory() as folder:
        run["rows"] = output.collect(rows(options, folder))
    output.finish(run, options.out)


if __name__ == "__main__":
    main()

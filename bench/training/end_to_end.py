"""Runs `fastrec train pnn` on synthetic logs of Criteo's shape, and measures time and memory."""

import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bench.results import output
from bench.synthetic import criteo_log
from fastrec.bench import report
from fastrec.data.options import FileOptions
from fastrec.data.tabular import prepare
from fastrec.train import Watcher, load
from fastrec.train.tabular.build import build_trainer

STEPS_IN_A_TURN = 8
MAX_ROWS_FOR_BARE_STEPS = 2_000_000  # that comparison takes two more epochs


class Finished(NamedTuple):
    stdout: bytes
    seconds_to_first_message: float  # the command's first message says that the rows are encoded
    seconds: float
    peak_bytes: int


def run_fastrec(*words):
    command = [sys.executable, "-m", "fastrec", *map(str, words)]
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    first_message = process.stderr.readline()
    ready = time.perf_counter() - start
    stdout = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise RuntimeError(f"fastrec failed: {(first_message + process.stderr.read()).decode()}")
    return Finished(stdout, ready, time.perf_counter() - start, usage.ru_maxrss * 1024)


class BareSteps(Watcher):
    """After every few steps of the real loop, takes as many on batches that are held ready."""

    def __init__(self, trainer, batches):
        self.trainer, self.batches, self.steps = trainer, batches, 0
        self.loop_seconds = self.bare_seconds = 0.0
        self.loop_start = time.perf_counter()

    def step(self, *_):
        self.steps += 1
        if self.steps % STEPS_IN_A_TURN:
            return
        start, trainer = time.perf_counter(), self.trainer
        self.loop_seconds += start - self.loop_start
        for ids, labels in self.batches:
            trainer.optimizer.zero_grad()
            trainer.objective.loss(trainer.model(ids), labels).backward()
            trainer.optimizer.step()
        self.loop_start = time.perf_counter()
        self.bare_seconds += self.loop_start - start


def share_of_bare_step(folder, path):
    """Returns the rate of the loop, which reads from disk and shuffles, over the bare step's."""
    model = load(folder)
    rows = prepare.rows_to_score(path, FileOptions(), model.encoding, "label").rows
    size = model.settings.batch_size
    if len(rows) < STEPS_IN_A_TURN * size:
        return None
    held = rows.take(np.arange(STEPS_IN_A_TURN * size))
    trainer = build_trainer(model.module, model.encoding, model.settings)
    batches = list(zip(held.inputs[0].split(size), held.targets.split(size), strict=True))
    bare_steps = BareSteps(trainer, batches)
    trainer.fit(rows, held.take(np.arange(0)), bare_steps)
    return bare_steps.bare_seconds / bare_steps.loop_seconds


def measure(rows, options, startup_seconds):
    with tempfile.TemporaryDirectory() as scratch:
        path, folder = Path(scratch, "log.txt"), Path(scratch, "model")
        # Another process writes the log, or this one's memory would count in the command's peak.
        write = [sys.executable, "-m", criteo_log.__name__, path, rows, options.max_values or 0]
        subprocess.run(list(map(str, write)), check=True)
        flags = "--epochs", 1, "--batch-size", 4096, "--out", folder, "--json"
        finished = run_fastrec("train", "pnn", path, *flags)
        result = json.loads(finished.stdout)
        [epoch] = csv.DictReader((folder / "history.csv").read_text().splitlines())
        stored_values = sum(len(field.vocabulary.ids) for field in load(folder).encoding.fields)
        against_bare = rows == min(options.rows) and rows <= MAX_ROWS_FOR_BARE_STEPS
        return {
            "rows": rows,
            "stored_values": stored_values,
            "training_rows": result["rows"]["training"],
            "seconds": {
                "read_and_encode": finished.seconds_to_first_message - startup_seconds,
                "epoch": float(epoch["seconds"]),
                "total": finished.seconds,
            },
            "peak_bytes": finished.peak_bytes,
            "auc": result["test"]["auc"],
            "baseline_auc": result["baseline"]["auc"],
            "share_of_bare_step": share_of_bare_step(folder, path) if against_bare else None,
        }


def main():
    parser = output.parser(__doc__)
    parser.add_argument("rows", type=int, nargs="+", help="the length of each log")
    parser.add_argument("--max-values", type=int, help="in each categorical column")
    options = parser.parse_args()
    startup_seconds = run_fastrec("info").seconds
    run = report.record(
        "end_to_end",
        "cpu",
        max_values=options.max_values,
        startup_seconds=startup_seconds,
        rows=output.collect(measure(rows, options, startup_seconds) for rows in options.rows),
    )
    output.finish(run, options.out)


if __name__ == "__main__":
    main()

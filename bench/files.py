"""`fastrec train pnn` on synthetic logs of Criteo's shape: time, memory, and the bare step's rate.

python -m bench.files 1000000 10000000 [--most VALUES_IN_A_FIELD]
"""

import argparse
import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from bench.criteo_like import write_log
from fastrec.data.options import FileOptions
from fastrec.data.tabular import prepare
from fastrec.train import Watcher, load, tables

TURN = 8  # steps


def run_command(*words):
    """Its report, seconds until the rows were encoded and until its end, and peak megabytes."""
    command = [sys.executable, "-m", "fastrec", *map(str, words)]
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    process.stderr.readline()
    ready, printed = time.perf_counter() - start, process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, process.stderr.read()
    return printed, ready, time.perf_counter() - start, usage.ru_maxrss / 1024


class Turns(Watcher):
    """After every few steps of the real loop, takes as many bare ones on batches held ready."""

    def __init__(self, trainer, batches):
        self.trainer, self.batches, self.steps = trainer, batches, 0
        self.seconds, self.since = np.zeros(2), time.perf_counter()

    def step(self, *_):
        self.steps += 1
        if self.steps % TURN:
            return
        start, trainer = time.perf_counter(), self.trainer
        for ids, labels in self.batches:
            trainer.optimizer.zero_grad()
            trainer.objective.loss(trainer.model(ids), labels).backward()
            trainer.optimizer.step()
        self.seconds += start - self.since, (end := time.perf_counter()) - start
        self.since = end


def share_of_bare_rate(folder, path):
    """The command's loop, reading from disk and shuffling, by turns with the bare step."""
    model = load(folder)
    rows = prepare.rows_to_score(path, FileOptions(), model.encoding, "label")[0]
    held, size = rows.take(np.arange(TURN * model.settings.batch_size)), model.settings.batch_size
    trainer = tables.trainer_of(model.module, model.encoding, model.settings)
    turns = Turns(
        trainer, list(zip(held.inputs[0].split(size), held.targets.split(size), strict=True))
    )
    trainer.fit(rows, held.take(np.arange(0)), turns)
    return turns.seconds[1] / turns.seconds[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int, nargs="+")
    parser.add_argument("--most", type=int)
    arguments = parser.parse_args()
    start_up = run_command("info")[2]
    print(f"start-up {start_up:.1f} s")
    for rows in arguments.rows:
        with tempfile.TemporaryDirectory() as scratch:
            path, out = Path(scratch, "log.txt"), Path(scratch, "model")
            write = [sys.executable, "-m", write_log.__module__, path, rows, arguments.most or 0]
            subprocess.run(list(map(str, write)), check=True)  # apart, or its memory would count
            words = (
                "train",
                "pnn",
                path,
                "--epochs",
                1,
                "--batch-size",
                4096,
                "--out",
                out,
                "--json",
            )
            printed, ready, whole, memory = run_command(*words)
            report, [epoch] = json.loads(printed), csv.DictReader((out / "history.csv").open())
            known = sum(len(field.vocabulary.ids) for field in load(out).encoding.fields)
            print(
                f"{rows:,} rows, {known:,} stored values: read and encoded in "
                f"{ready - start_up:.1f} s, an epoch of {report['rows']['training']:,} rows in "
                f"{float(epoch['seconds']):.1f} s, {whole:.1f} s in all; {memory:,.0f} MB; "
                f"AUC {report['test']['auc']:.4f} (baseline {report['baseline']['auc']:.4f})"
            )
            if rows == min(arguments.rows) <= 2_000_000:
                print(
                    f"the loop runs at {share_of_bare_rate(out, path):.0%} of the bare step's rate"
                )


if __name__ == "__main__":
    main()

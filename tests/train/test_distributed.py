"""Two processes on loopback against one. Run as a module, this is what each of them does."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch

from fastrec.train import Watcher, load, train
from fastrec.train.checkpoint.checkpointer import Stopped
from fastrec.train.distributed import ProcessGroup
from tests.data.datasets import save, shop, uneven_rows, weighted
from tests.train.runs import TABULAR_MODELS, CtrlC, assert_same, small, without_learning_curve

# Of 432 rows, or 320 reviews, the last batch has 57 or 20 rows; and then one, for two processes.
RUNS = {kind: (kind, {"batch_size": 75}) for kind in [*TABULAR_MODELS, "deepconn"]}
RUNS["word vectors"] = "deepconn", {"batch_size": 75, "train_vectors": True}
RUNS["one row"] = "pnn", {"batch_size": 431}
RUNS["ragged lists"] = "deepfm", {"batch_size": 75, "data": uneven_rows()}
RUNS["weights"] = (
    "fnn",
    {"batch_size": 75, "data": weighted(), "weight": "w", "keep_negatives": 0.5},
)


def train_all(folder):
    for name, (kind, options) in RUNS.items():
        layers = {} if kind in ("fm", "ffm") else {"dropout": 0}
        if kind in ("pnn", "deepfm", "fnn"):
            layers["hidden"] = [16, 8]  # With more units, rounding is likely to flip some ReLU.
        with without_learning_curve():
            train(kind, **small(kind) | options | layers, out=folder / name)


def stop_and_resume(folder):
    """With dropout. Only the second process is told to stop."""
    options = small("pnn") | {"batch_size": 20, "resume": True}
    train("pnn", **options, out=folder / "whole")
    with mock.patch("fastrec.train.api.Watcher", return_value=CtrlC(4)), pytest.raises(Stopped):
        train("pnn", **options, out=folder / "broken", watcher=Watcher())
    train("pnn", **options, out=folder / "broken")


def torchrun(*words):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    command = [sys.executable, "-m", "torch.distributed.run", *launch, *map(str, words)]
    variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    return done


def test_two_processes_reach_the_weights_of_one_and_can_resume(tmp_path):
    torchrun("-m", "tests.train.test_distributed", tmp_path / "two")
    train_all(tmp_path / "one")
    for name in RUNS:
        assert_same(tmp_path / "two" / name, tmp_path / "one" / name, 2e-5)
    assert_same(tmp_path / "two" / "broken", tmp_path / "two" / "whole")


@pytest.mark.parametrize("by_the_user", [False, True])
def test_joining_a_group_makes_the_gpu_current_whoever_made_the_group(by_the_user, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with (
        mock.patch("fastrec.train.distributed.distributed") as distributed,
        mock.patch("fastrec.train.distributed.atexit"),
        mock.patch("torch.cuda.set_device") as set_device,
    ):
        distributed.is_initialized.return_value = by_the_user
        ProcessGroup.join(torch.device("cuda", 1))
    set_device.assert_called_once_with(torch.device("cuda", 1))
    assert distributed.init_process_group.called != by_the_user


@pytest.mark.slow
def test_the_command_prints_from_the_main_process_only(tmp_path):
    data, out = save(tmp_path / "a.csv", shop()), tmp_path / "m"
    done = torchrun("-m", "fastrec", "train", "fm", data, "--out", out, "--json")
    assert load(out).evaluate(data)["test"]["auc"] > 0.7
    assert json.loads(done.stdout)["out"] == str(out)
    assert done.stderr.count("epoch  1") == 1


if __name__ == "__main__":
    train_all(Path(sys.argv[1]))
    stop_and_resume(Path(sys.argv[1]))

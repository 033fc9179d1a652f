"""Whole runs on each device: training, saving, resuming, loading and scoring."""

import json
import signal

import numpy as np
import pytest
from typer.testing import CliRunner

from fastrec.cli import app
from fastrec.train import Watcher, checkpoint, load
from fastrec.train.checkpoint.checkpointer import Stopped
from fastrec.train.inference import device_of
from tests.data.datasets import save
from tests.gpu.devices import every_device
from tests.gpu.runs import RUNS, columns_for, run, write_vectors
from tests.train.runs import assert_same

pytestmark = every_device
every_run = pytest.mark.parametrize("name", RUNS)


def assert_has_learned(report):
    if report["model"] == "deepconn":  # `paper` is the towers' own score, without the biases.
        assert report["paper"]["mse"] < 0.85 * report["mean"]["mse"]
    else:  # Only a model that has learned the pairs of fields beats the linear one.
        assert report["test"]["auc"] > report["baseline"]["auc"] + 0.03


def assert_scores_agree(scores, expected):
    np.testing.assert_allclose(scores, expected, rtol=1e-4, atol=1e-5, equal_nan=False)


@every_run
def test_a_model_learns_and_scores_alike_wherever_it_is_loaded(tmp_path, name, device):
    result = run(name, device, tmp_path, out=tmp_path / "model")
    assert device_of(result.model.module).type == device
    assert_has_learned(result.report)

    rows = columns_for(result.model.kind)
    scores, metrics = result.model.predict(rows), result.model.evaluate(rows)["test"]
    for target in {"cpu", device}:
        loaded = load(tmp_path / "model", target)
        assert device_of(loaded.module).type == target
        assert_scores_agree(loaded.predict(rows), scores)
        assert loaded.evaluate(rows)["test"] == pytest.approx(metrics, rel=1e-3)


class CtrlCInEpoch(Watcher):
    """Raises SIGINT at the first report from this epoch."""

    def __init__(self, number):
        self.number = number

    def step(self, epoch, done, total):
        if epoch == self.number:
            self.number = None
            signal.raise_signal(signal.SIGINT)


@every_run
def test_an_interrupted_run_resumes_to_the_bits_of_an_unbroken_one(tmp_path, name, device):
    whole = run(name, device, tmp_path, epochs=2, out=tmp_path / "whole")
    options = {"epochs": 2, "out": tmp_path / "broken", "resume": True}
    for epoch in (1, 2):
        with pytest.raises(Stopped):
            run(name, device, tmp_path, **options, watcher=CtrlCInEpoch(epoch))
        progress = checkpoint.read(tmp_path / "broken").config["progress"]
        assert progress["epoch"] == epoch
        assert progress["done"] > 0
    resumed = run(name, device, tmp_path, **options)
    assert_same(tmp_path / "broken", tmp_path / "whole")
    assert resumed.report["test"] == whole.report["test"]


@pytest.mark.parametrize("name", ["pnn", "deepconn"])
def test_a_run_moves_from_the_cpu_to_the_device_and_back(tmp_path, name, device):
    for epochs, target in enumerate(["cpu", device, "cpu"], 1):
        result = run(name, target, tmp_path, epochs=epochs, out=tmp_path / "model", resume=True)
    assert [record["epoch"] for record in result.report["history"]] == [1, 2, 3]
    assert_has_learned(result.report)


def test_recommendations_are_those_of_the_cpu(tmp_path, device):
    run("deepconn", device, tmp_path, epochs=1, out=tmp_path / "model")
    found = []
    for target in (device, "cpu"):
        model = load(tmp_path / "model", target)
        model.recommender.add_users({"new": "tone11 likes2 word3"})
        ratings = [rating for user in ("user0", "new") for _, rating in model.recommend(user, 5)]
        found.append([*ratings, *model.predict({"user": ["new", "user0"], "item": ["item1"] * 2})])
    assert len(found[0]) == 12
    assert_scores_agree(*found)


def command(*words):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.parametrize("kind", ["pnn", "deepconn"])
def test_the_commands_train_update_and_predict_with_default_sizes(tmp_path, kind, device):
    rows = columns_for(kind)
    records = [dict(zip(rows, row, strict=True)) for row in zip(*rows.values(), strict=True)]
    old, new = save(tmp_path / "old.csv", records[:300]), save(tmp_path / "new.csv", records[300:])
    first, second = tmp_path / "first", tmp_path / "second"
    options = ["--device", device, "--epochs", 1, "--json"]
    vectors = ["--vectors", write_vectors(tmp_path)] if kind == "deepconn" else []
    command("train", kind, old, *options, *vectors, "--out", first)
    report = json.loads(command("train", kind, new, *options, "--from", first, "--out", second))
    assert report["out"] == str(second)

    scores = [float(line) for line in command("predict", second, old, "--device", device).split()]
    assert len(scores) == 300
    assert_scores_agree(scores, load(second).predict(old))

"""A model that is added to the registry, and nowhere else, works through every entry point."""

import json
from dataclasses import dataclass

import pytest
import torch
from torch import nn
from typer.testing import CliRunner

from fastrec.cli import build_app
from fastrec.nn import FieldEmbedding
from fastrec.train import ModelError, SettingError, checkpoint, load, train
from fastrec.train.checkpoint.checkpointer import Stopped
from fastrec.train.options import options_of, setting
from fastrec.train.registry import MODELS, ModelSpec
from fastrec.train.settings import TabularSettings
from fastrec.train.tabular.task import TabularTask
from tests.data.datasets import columns, save, shop
from tests.train.runs import CtrlC, assert_same, small, without_learning_curve


class Pooled(nn.Module):
    """The model's own file: the sum of the fields' embeddings, through one linear layer."""

    def __init__(self, sizes, *, units, initial_bias=0.0, **embedding_options):
        super().__init__()
        self.embedding = FieldEmbedding(sizes, units, **embedding_options)
        self.output = nn.Linear(units, 1, bias=False)
        self.bias = nn.Parameter(torch.tensor(initial_bias))

    def forward(self, ids, values=None, widths=None):
        return self.output(self.embedding(ids, values, widths).sum(1)).squeeze(1) + self.bias


@dataclass(frozen=True, kw_only=True)
class PooledSettings(TabularSettings):
    units: int = setting(5, "Size of the pooled vector.", range=(1, 64))


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    spec = ModelSpec("Pooled", "Predict with a sum.", TabularTask(Pooled, PooledSettings))
    monkeypatch.setitem(MODELS, "pooled", spec)
    with without_learning_curve():
        yield


def test_a_new_model_from_python(tmp_path):
    options = small("pooled") | {"units": 3, "lr": 0.02, "resume": True}
    whole = train("pooled", **options, out=tmp_path / "whole")
    assert whole.model.module.embedding.dim == 3
    assert whole.report["test"]["auc"] > 0.7

    with pytest.raises(Stopped):
        train("pooled", **options, out=tmp_path / "m", watcher=CtrlC(9))
    with pytest.raises(ModelError, match="has units=3, not 4"):
        train("pooled", **options | {"units": 4}, out=tmp_path / "m")
    train("pooled", **options, out=tmp_path / "m")
    assert_same(tmp_path / "m", tmp_path / "whole")

    rows = options["data"]
    assert load(tmp_path / "m").predict(rows).tolist() == whole.model.predict(rows).tolist()
    grown = train("pooled", columns(shop(users=["7", "newcomer"])), start=tmp_path / "m", epochs=1)
    assert grown.model.settings.units == 3
    assert sum(grown.model.encoding.sizes) == sum(whole.model.encoding.sizes) + 1

    with pytest.raises(SettingError, match="units is 65; expected a whole number from 1 to 64"):
        train("pooled", rows, units=65)
    with pytest.raises(TypeError, match="fm has no option 'units'"):
        train("fm", rows, units=3)


def test_a_new_model_on_the_command_line(tmp_path):
    app = build_app()

    def run(*words):
        return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)

    assert "Predict with a sum." in run("train", "--help").stdout
    assert "Size of the pooled vector." in run("train", "pooled", "--help").stdout
    data, out = save(tmp_path / "a.csv", shop()), tmp_path / "m"
    words = "train", "pooled", data, "--out", out, "--resume"
    assert "Pooled" in run(*words, "--units", 3, "--epochs", 1).stdout
    assert checkpoint.read(out).config["options"]["units"] == 3
    assert "has --units 3, not 4" in run(*words, "--units", 4).stderr
    resumed = run(*words, "--epochs", 2, "--json")
    assert "resuming at row 0 of epoch 2" in resumed.stderr
    assert json.loads(resumed.stdout)["settings"]["units"] == 3

    expected = train("pooled", data, units=3, epochs=2).model.predict(data)
    scores = list(map(float, run("predict", out, data).stdout.split()))
    assert scores == pytest.approx(expected, rel=1e-7)
    assert "training mean" in run("evaluate", out, data).stdout


def test_a_setting_must_be_declared():
    @dataclass(frozen=True, kw_only=True)
    class Undeclared(TabularSettings):
        units: int = 5

    with pytest.raises(TypeError, match=r"Undeclared\.units must be declared with setting"):
        options_of(Undeclared)

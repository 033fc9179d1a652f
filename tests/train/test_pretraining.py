"""FNN, which starts from a trained FM, and LR, which is the baseline's model."""

import contextlib

import pytest
import torch

from fastrec import models
from fastrec.train import ModelError, load, train
from fastrec.train.checkpoint.checkpointer import Stopped
from tests.data.datasets import columns, shop
from tests.train.runs import (
    CtrlC,
    Notes,
    assert_same,
    small,
    without_baseline,
    without_learning_curve,
)


@pytest.fixture(autouse=True)
def _quickly():
    with without_learning_curve(), without_baseline():
        yield


@pytest.mark.parametrize("validation_share", [None, 0])
def test_fnn_starts_from_the_fm_that_its_own_command_trains(validation_share):
    options = {"data": columns(shop()), "dim": 3, "seed": 4, "validation_share": validation_share}
    fm = train("fm", **options).model.module
    plain, normed = (
        train("fnn", **options, learning_rate=0, epochs=1, batch_size=20, batch_norm=x).model.module
        for x in (False, True)
    )
    assert fm.linear.weight.any()
    expected = torch.cat([fm.linear.weight, fm.embedding.weight], 1)
    assert plain.embedding.weight.equal(expected)
    torch.testing.assert_close(normed.embedding.weight, expected * 0.02 / expected.std())


def test_fnn_refuses_an_fm_of_another_shape():
    for fm in (models.FM([5, 3], 4), models.FM([3, 5], 2), models.FFM([3, 5], 4)):
        with pytest.raises(ValueError, match=r"expected \(\(3, 5\), 4\)"):
            models.FNN([3, 5], 4, [8]).load_fm(fm)


def test_fnn_resumes_in_either_stage(tmp_path):
    options, kinds, result = small("fnn") | {"resume": True}, [], None
    whole = train("fnn", **options, out=tmp_path / "whole")
    while not result:
        with contextlib.suppress(Stopped):
            result = train("fnn", **options, out=tmp_path / "m", watcher=CtrlC(9))
        kinds.append(load(tmp_path / "m").kind)
    assert kinds == sorted(kinds)  # "fm" until the FM is trained
    assert kinds[0] == "fm"
    assert kinds.count("fnn") > 1
    assert_same(tmp_path / "m", tmp_path / "whole")
    assert result.report["history"] == whole.report["history"]


def test_a_run_that_has_only_its_fm_says_so(tmp_path):
    options, notes = small("fnn"), Notes()
    with pytest.raises(Stopped):
        train("fnn", **options, out=tmp_path / "m", watcher=CtrlC(1))
    assert len(load(tmp_path / "m", watcher=notes).predict(options["data"])) == 600
    assert "holds only the FM" in notes.said[0]
    with pytest.raises(ModelError, match=r"has trained only the FM .* finish it with resume=True"):
        train("fnn", **options, start=tmp_path / "m")


@pytest.mark.parametrize("kind", ["lr", "fnn"])
def test_a_saved_model_predicts_and_learns_from_new_data(tmp_path, kind):
    options, notes = small(kind), Notes()
    rows, result = options["data"], train(kind, **options, out=tmp_path / "m")
    assert result.report["test"]["auc"] > 0.7
    assert load(tmp_path / "m").predict(rows).tolist() == result.model.predict(rows).tolist()
    new = columns(shop(users=["7", "newcomer"]))
    grown = train(kind, new, start=tmp_path / "m", learning_rate=0, epochs=1, watcher=notes).model
    assert sum(grown.encoding.sizes) > sum(result.model.encoding.sizes)
    assert grown.predict(new) == pytest.approx(result.model.predict(new))
    assert not any("FM" in line for line in notes.said)


@pytest.mark.parametrize("kind", ["fm", "deepconn"])
def test_the_split_seed_decides_the_rows_and_the_seed_the_rest(kind):
    def scores(**seeds):
        return train(kind, **small(kind) | {"epochs": 1}, **seeds).report["test"]

    usual, other = scores(seed=1), scores(seed=2, split_seed=1)
    assert other["mean_label"] == usual["mean_label"] != scores(seed=2)["mean_label"]
    assert other["rmse"] != usual["rmse"]

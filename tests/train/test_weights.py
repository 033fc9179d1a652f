"""Row weights, down-sampling of negatives, and the metrics that every report has."""

import contextlib
import math

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from fastrec.data import DataError
from fastrec.train import ModelError, SettingError, load, train
from fastrec.train.checkpoint.checkpointer import Stopped
from tests.cli.test_commands import run, run_json
from tests.data.datasets import columns, encoded, loaded, save, shop, uneven_rows, weighted
from tests.train.runs import CtrlC, Notes, assert_same, without_baseline, without_learning_curve


@pytest.fixture(autouse=True)
def _no_curves():
    with without_learning_curve():
        yield


# The tests of what the loss converges to leave out the penalty, which would shrink it.
TO_CONVERGENCE = {"weight_decay": 0, "learning_rate": 0.02}


def frame(count=600, seed=0):
    return pd.DataFrame(weighted(count, seed))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("weighted") / "m"
    with without_learning_curve(), without_baseline():
        train("fm", frame(), weight="w", epochs=2, out=out)
    return out


@pytest.mark.parametrize("weight", [None, "w"])
@without_baseline()
def test_the_metrics_of_clicks_are_those_of_scikit_learn(weight):
    test = frame(300, seed=1)
    result = train("fm", frame(), test=test, weight=weight, epochs=2)
    labels, found = test["label"], result.model.predict(test).astype(float)
    weights = test[weight] if weight else None
    rate = np.average(labels, weights=weights)
    logloss = metrics.log_loss(labels, found, sample_weight=weights)
    entropy = metrics.log_loss(labels, np.full(300, rate), sample_weight=weights)
    expected = {
        "auc": metrics.roc_auc_score(labels, found, sample_weight=weights),
        "logloss": logloss,
        "rmse": metrics.root_mean_squared_error(labels, found, sample_weight=weights),
        "rig": 1 - logloss / entropy,
        "mean_prediction": np.average(found, weights=weights),
        "mean_label": rate,
        "rows": 300,
        "positives": labels.sum(),
    }
    assert result.report["test"] == pytest.approx(expected, rel=1e-5)
    assert result.model.evaluate(test)["test"] == result.report["test"]
    assert result.report.get("weight") == weight


@without_baseline()
def test_the_metrics_of_ratings_are_those_of_scikit_learn():
    rows, test = (frame(300, seed).eval("label = 2.5 * label + 1") for seed in (0, 1))
    result = train("fm", rows, test=test, validation=test, weight="w", epochs=1)
    arguments, weights = (test["label"], result.model.predict(test)), test["w"]
    expected = {
        "mse": metrics.mean_squared_error(*arguments, sample_weight=weights),
        "rmse": metrics.root_mean_squared_error(*arguments, sample_weight=weights),
        "mae": metrics.mean_absolute_error(*arguments, sample_weight=weights),
        "mean_prediction": np.average(arguments[1], weights=weights),
        "mean_label": np.average(arguments[0], weights=weights),
        "rows": 300,
    }
    assert result.report["test"] == pytest.approx(expected, rel=1e-5)
    assert result.report["history"][0]["validation_mse"] == result.report["test"]["mse"]


@pytest.mark.parametrize("task", ["clicks", "ratings"])
def test_the_model_and_the_baseline_learn_what_the_weights_say(task):
    """Without the weights, the colour says nothing of the label."""
    colour, label = np.random.default_rng(0).integers(2, size=(2, 3000))
    rows = {"colour": colour, "label": label, "w": np.where(colour == label, 9, 1)}
    result = train("fm", rows, weight="w", task=task, **TO_CONVERGENCE)
    assert result.model.predict({"colour": [0, 1]}) == pytest.approx([0.1, 0.9], abs=0.04)
    assert result.report["baseline"]["rmse"] == pytest.approx(0.3, abs=0.03)
    assert result.report["columns"]["w"] == "the rows' weights"
    assert [field.column for field in result.model.encoding.fields] == ["colour"]


@without_baseline()
def test_the_unit_of_the_weights_changes_nothing():
    reports = [
        train("fm", frame().eval(f"w = w * {unit}"), weight="w", epochs=1).report["test"]
        for unit in (1, 1024)
    ]
    assert reports[0] == reports[1]


@pytest.mark.parametrize("rows", [uneven_rows(), columns(shop(500))], ids=["ragged", "padded"])
def test_each_row_keeps_its_weight_through_the_split(rows):
    data = encoded(rows | {"w": [1 + 2 * x for x in rows["label"]]}, weight="w", keep_negatives=0.5)
    for split in map(loaded, (data.train, data.validation, data.test)):
        ratios = split.row_weights / split.row_weights.min()
        assert ratios.tolist() == pytest.approx((1 + 2 * split.targets).tolist())


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("-1", "line 4 has '-1' as its w; a weight cannot be negative"),
        ("", "line 4 has nothing as its w; expected a weight"),
        ("heavy", "line 4 has 'heavy' as its w; expected a weight"),
        ("inf", "line 4 has 'inf' as its w; expected a weight"),
        ("1e39", "line 4 has '1e39' as its w; a weight is at most"),
    ],
)
def test_a_bad_weight_is_named_unless_it_is_not_needed(tmp_path, folder, cell, message):
    rows = [row | {"w": cell if number == 2 else "2"} for number, row in enumerate(shop(60))]
    path, model = save(tmp_path / "a.csv", rows), load(folder)
    with pytest.raises(DataError, match=message):
        train("fm", path, weight="w")
    with pytest.raises(DataError, match=message):
        model.evaluate(path)
    assert len(model.predict(path)) == 60


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ("w = w", {"weight": "mass"}, "has no column 'mass' for weight="),
        ("w = w", {"weight": "label"}, "cannot be both label and weight"),
        ("w = w", {"numeric": "w"}, "cannot be both weight and numeric"),
        ("w = 0", {}, "the weight of every training row is 0"),
        ("w = 1 - label", {}, "the training rows with a click have no weight"),
        ("w = w", {"test": frame().eval("w = 0")}, "every weight is 0"),
        ("label = price.fillna(1)", {"keep_negatives": 0.5}, "keep_negatives= is for clicks"),
    ],
)
def test_options_that_do_not_fit_the_data_are_refused(change, options, message):
    with pytest.raises(DataError, match=message):
        train("fm", frame().eval(change), **{"weight": "w"} | options)


def test_values_that_cannot_be_meant_are_refused(tmp_path):
    with pytest.raises(DataError, match="libfm format, which has no columns"):
        train("fm", save(tmp_path / "a.libfm", "1 0:1 3:1\n0 1:1 2:1\n" * 40), weight="w")
    with pytest.raises(SettingError, match="weight names a column"):
        train("fm", frame(), weight=np.ones(600))
    with pytest.raises(SettingError, match="keeps no negative row"):
        train("fm", frame(), keep_negatives=0)
    with pytest.raises(SettingError, match="keep_negatives is 10; expected a number from 0 to 1"):
        train("fm", frame(), keep_negatives=10)


def test_evaluate_takes_the_weights_that_it_finds_or_is_given(folder):
    notes, rows = Notes(), frame(seed=1)
    model = load(folder, watcher=notes)
    usual, unweighted = model.evaluate(rows), model.evaluate(rows, weight="")
    assert usual["weight"] == "w"
    assert usual["test"] != unweighted["test"]
    renamed = rows.rename(columns={"w": "Mass"})
    assert model.evaluate(renamed, weight="mass") == usual | {"weight": "Mass"}
    assert not notes.said
    assert model.evaluate(renamed) == unweighted
    assert "lacks the weight column 'w'" in notes.said[0]
    with pytest.raises(DataError, match="has no column 'w' for weight="):
        model.evaluate(renamed, weight="w")


@without_baseline()
def test_a_file_without_a_header_is_scored_without_its_label_and_weight(tmp_path):
    rows = frame()
    rows.to_csv(tmp_path / "a.csv", header=False, index=False)
    rows.drop(columns=["label", "w"]).to_csv(tmp_path / "b.csv", header=False, index=False)
    model = train("lr", tmp_path / "a.csv", columns=list(rows), weight="w", epochs=1).model
    assert model.predict(tmp_path / "b.csv").tolist() == model.predict(rows).tolist()


@without_baseline()
def test_a_warm_start_keeps_the_weight_column_unless_told_otherwise(folder):
    rows, options = frame(seed=1), {"start": folder, "epochs": 1}
    assert train("fm", rows, **options).report["weight"] == "w"
    with pytest.raises(DataError, match="has no column 'w' for weight="):
        train("fm", rows.drop(columns="w"), **options)
    assert train("fm", rows.drop(columns="w"), **options, weight="").model.encoding.weight is None
    with pytest.raises(DataError, match="'size' is a field of the saved model"):
        train("fm", rows, **options, weight="size")


@without_baseline()
def test_a_weighted_and_down_sampled_run_resumes(tmp_path):
    options = {"data": frame(), "weight": "w", "keep_negatives": 0.5, "resume": True}
    options |= {"batch_size": 64, "epochs": 2}
    whole, result = train("fm", **options, out=tmp_path / "whole"), None
    while not result:
        with contextlib.suppress(Stopped):
            result = train("fm", **options, out=tmp_path / "m", watcher=CtrlC(4))
    assert_same(tmp_path / "m", tmp_path / "whole")
    assert result.report["test"] == whole.report["test"]
    with pytest.raises(ModelError, match=r"has keep_negatives=0\.5, not 0\.6"):
        train("fm", **options | {"keep_negatives": 0.6}, out=tmp_path / "m")
    with pytest.raises(ModelError, match="had other data"):
        train("fm", **options | {"data": frame().eval("w = w + 1")}, out=tmp_path / "m")


def test_only_negative_training_rows_are_dropped():
    whole, sampled = (encoded(columns(shop()), keep_negatives=share) for share in (None, 0.25))
    for name in ("validation", "test"):
        assert loaded(getattr(sampled, name)).targets.equal(loaded(getattr(whole, name)).targets)
    before, after = (loaded(data.train).targets for data in (whole, sampled))
    assert after.sum() == before.sum()
    assert (after == 0).sum() == math.ceil((before == 0).sum() / 4)
    assert sampled.encoding.label == whole.encoding.label


@pytest.mark.parametrize("weight", [None, "w"])
def test_down_sampling_leaves_every_prediction_calibrated(tmp_path, weight):
    """Without the correction, the two colours' rates would be learned as 0.17 and 0.53."""
    generator = np.random.default_rng(0)
    colour, rates = generator.integers(2, size=40_000), np.array([0.02, 0.1])
    rows = {"colour": colour, "label": generator.random(40_000) < rates[colour]}
    if weight:
        rows["w"] = generator.integers(1, 4, 40_000)
    options = {"weight": weight, "keep_negatives": 0.1, "out": tmp_path / "m"}
    report = train("fm", rows, **options, **TO_CONVERGENCE).report
    model, both = load(tmp_path / "m"), {"colour": [0, 1]}
    assert report["rows"]["training"] < 5000
    assert model.predict(both) == pytest.approx(rates, rel=0.2)
    assert model.module(model.encode(both)).sigmoid().tolist() == model.predict(both).tolist()
    for scores in (report["test"], report["baseline"], model.evaluate(rows)["baseline"]):
        assert scores["mean_prediction"] == pytest.approx(0.06, rel=0.1)
    assert min(record["validation_logloss"] for record in report["history"]) < 0.25


def test_the_commands_show_the_positives_and_the_mean_prediction(tmp_path):
    path, out = tmp_path / "a.csv", tmp_path / "m"
    frame().to_csv(path, index=False)
    options = (
        "--weight",
        "w",
        "--keep-negatives",
        0.5,
        "--validation-share",
        0,
        "--out",
        out,
        "--resume",
    )
    for words in (["train", "lr", path, *options], ["evaluate", out, path]):
        scores, shown = run_json(*words)["test"], " ".join(run(*words).stdout.split())
        names = "auc", "logloss", "rmse", "rig", "mean_prediction", "mean_label"
        assert "AUC log loss RMSE RIG mean prediction true rate" in shown
        assert " ".join(f"{scores[name]:.4f}" for name in names) in shown
        assert f"{scores['positives']} positives in {scores['rows']} rows, weighted by w" in shown
    assert "weighted" not in run("evaluate", out, path, "--weight", "").stdout

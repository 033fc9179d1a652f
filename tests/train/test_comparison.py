"""`compare` trains the very models that `train` does, on one encoding of the data."""

import json
import statistics
import sys
from unittest import mock

import pandas as pd
import pytest

from fastrec.data import DataError
from fastrec.data.tabular import prepare
from fastrec.train import Comparison, SettingError, compare, train
from fastrec.train.deepconn import experiment
from fastrec.train.tabular import task
from tests.cli.test_commands import run
from tests.data.datasets import columns, save, shop, weighted
from tests.train.runs import Notes, small, without_baseline

PAPER = {
    "LR": ("lr", {}),
    "FM": ("fm", {"dim": 4}),
    "FNN": ("fnn", {"dim": 4, "hidden": [8]}),
    "IPNN": ("pnn", {"dim": 4, "hidden": [8], "product": "inner"}),
    "OPNN": ("pnn", {"dim": 4, "hidden": [8], "product": "outer"}),
    "PNN*": ("pnn", {"dim": 4, "hidden": [8], "product": "both"}),
}
OPTIONS = {"data": weighted(300), "weight": "w", "keep_negatives": 0.5, "epochs": 2}


@pytest.fixture(autouse=True)
def _no_baseline():
    with without_baseline():
        yield


@pytest.fixture(scope="module")
def report():
    with (
        without_baseline(),
        mock.patch.object(task, "fit_linear", wraps=task.fit_linear) as baseline,
        mock.patch.object(prepare, "read_datasets", wraps=prepare.read_datasets) as read,
        mock.patch.object(prepare, "prepare", wraps=prepare.prepare) as encode,
    ):
        report = compare(**OPTIONS, seed=5, dim=4, hidden=[8]).report
    assert read.call_count == encode.call_count == baseline.call_count == 1
    return report


def assert_same_run(run, expected):
    for key in ("seed", "test", "history", "settings", "best_epoch"):
        assert run[key] == expected[key], key


@pytest.mark.parametrize("title", PAPER)
def test_a_run_is_the_one_that_train_gives(report, title):
    model, settings = PAPER[title]
    expected = train(model, **OPTIONS, **settings, seed=6, split_seed=report["split_seed"])
    assert_same_run(report["models"][title]["runs"][1], expected.report)


def test_the_report_has_the_papers_models_with_their_spread(report):
    assert list(report["models"]) == list(PAPER)
    assert (report["seeds"], report["split_seed"], report["weight"]) == ([5, 6, 7], 5, "w")
    for entry in report["models"].values():
        assert entry["seconds"] in [run["seconds"] for run in entry["runs"]]
        for name in ("auc", "logloss", "rmse", "rig"):
            values = [run["test"][name] for run in entry["runs"]]
            expected = {"mean": statistics.mean(values), "std": statistics.stdev(values)}
            assert entry["test"][name] == expected


def test_the_chart_has_every_runs_curve(report):
    figure = Comparison(report).figure()
    assert [text.get_text() for text in figure.legends[0].get_texts()] == list(PAPER)
    runs = [run for entry in report["models"].values() for run in entry["runs"]]
    for axes, key in zip(figure.axes, ("validation_auc", "validation_logloss"), strict=True):
        expected = [[record[key] for record in run["history"]] for run in runs]
        assert [list(line.get_ydata()) for line in axes.lines] == expected


def test_deepconns_variants_share_a_split_and_each_seeds_vectors():
    options = small("deepconn") | {"epochs": 1}
    with mock.patch.object(experiment, "train_vectors", wraps=experiment.train_vectors) as fit:
        report = compare(**options, models="deepconn,deepconn:dp", seeds=2).report
    assert fit.call_count == 2
    assert list(report["models"]) == ["DeepCoNN", "DeepCoNN-DP"]
    expected = train("deepconn", **options, variant="dp", seed=1, split_seed=0).report
    assert_same_run(report["models"]["DeepCoNN-DP"]["runs"][1], expected)
    assert report["baseline"] == expected["baseline"]


def test_the_command_shows_deepconns_variants_beside_its_baselines(tmp_path):
    rows = pd.DataFrame(small("deepconn")["data"]).to_dict("records")
    sizes = "--dim", 8, "--filters", 8, "--length", 30, "--epochs", 1, "--seeds", 1
    path = save(tmp_path / "a.csv", rows)
    shown = run("compare", path, "--models", "deepconn:user", "--label", "rating", *sizes).stdout
    for name in ("global mean", "item biases", "DeepCoNN-User + biases", "by the user's reviews"):
        assert name in shown


def test_the_command_saves_what_it_shows_and_replaces_nothing_unasked(tmp_path):
    ratings = [row | {"label": 1 + 3.5 * row["label"]} for row in shop(100)]
    path, out = save(tmp_path / "[red]$a_$.csv", ratings), tmp_path / "new" / "out"
    words = "compare", path, "--models", "lr,ffm", "--validation-share", 0, "--out", out
    shown = " ".join(run(*words).stdout.split())
    saved = json.loads((out / "comparison.json").read_text())
    mse = saved["models"]["FFM"]["test"]["mse"]
    assert "MSE RMSE MAE mean prediction mean label seconds" in shown
    assert f"FFM {mse['mean']:.4f} ± {mse['std']:.4f}" in shown
    assert (out / "learning-curves.png").read_bytes().startswith(b"\x89PNG")

    refused = run(*words, "--seeds", 1)
    assert "exists; --overwrite replaces it" in refused.stderr
    assert "epoch" not in refused.stderr
    printed = run(*words, "--seeds", 1, "--overwrite", "--json").stdout
    assert json.loads(printed) == json.loads((out / "comparison.json").read_text()) != saved


def test_a_missing_matplotlib_is_reported_before_training(tmp_path):
    notes, options = Notes(), {"data": columns(shop(100)), "models": "lr", "epochs": 1}
    with mock.patch.dict(sys.modules, matplotlib=None):
        with pytest.raises(SettingError, match=r"needs Matplotlib.*pip install"):
            compare(**options, out=tmp_path / "out", watcher=notes)
        assert not notes.said
    assert not list(tmp_path.iterdir())


def test_a_failed_comparison_leaves_no_files(tmp_path):
    with pytest.raises(DataError, match="is not a file"):
        compare(tmp_path / "absent.csv", out=tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_variants_are_named_once_and_told_of_options_without_effect():
    notes, options = Notes(), {"epochs": 1, "seeds": 1, "inner_scale": 1, "product": "kernel"}
    models = ["pnn", "IPNN", "pnn:inner,pnn:outer"]
    report = compare(columns(shop(100)), models=models, **options, watcher=notes).report
    assert list(report["models"]) == ["PNN-kernel", "IPNN", "OPNN"]
    assert report["models"]["IPNN"]["test"]["logloss"]["std"] is None
    assert "OPNN: inner_scale= has no effect with product='outer'" in notes.said


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"models": "lr,svm"}, "has 'svm'; expected some of pnn, lr"),
        ({"models": "pnn:cross"}, "the variants of pnn are inner, outer"),
        ({"models": "fm:big"}, "fm has no variants"),
        ({"models": []}, "names no model"),
        ({"models": "fm,deepconn"}, "different kinds of data"),
        ({"models": "lr", "dim": 4}, "dim= would change none of LR"),
        ({"product": "pair"}, "name pnn in models="),
        ({"variant": "all"}, "name deepconn in models="),
        ({"seeds": 0}, "seeds is 0"),
        ({"overwrite": True}, "needs out="),
        ({"label": "y"}, "label= needs DATA"),
    ],
)
def test_mistakes_get_a_message(options, message):
    with pytest.raises(SettingError, match=message):
        compare(**options)


def test_options_for_checkpoints_are_refused():
    with pytest.raises(TypeError, match="compare has no option 'resume'"):
        compare(resume=True)

import json
from unittest import mock

import pytest
import torch
from typer.testing import CliRunner

import fastrec
from fastrec.bench.cases import Case
from fastrec.cli import app


def run(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def run_json(*words):
    return json.loads(run(*words, "--json").stdout)


def test_info_names_what_runs():
    lines = [" ".join(line.split()) for line in run("info").stdout.splitlines()]
    assert "CPU back end C++ kernels" in lines
    assert f"instruction set {fastrec.backends()[0]}" in lines
    assert f"threads {torch.get_num_threads()}" in lines


def test_pnn_beats_the_linear_baseline_on_the_synthetic_log_and_repeats():
    words = "train", "pnn", "--epochs", 2
    result = run_json(*words)
    assert result["test"]["auc"] > result["baseline"]["auc"] + 0.1
    assert result["test"]["logloss"] < result["baseline"]["logloss"]
    shown = run(*words)
    assert f"{result['test']['auc']:.4f}" in shown.stdout
    assert "epoch  2" in shown.stderr


def test_pnn_on_real_criteo_rows(real_data, no_formula):
    path = real_data / "criteo" / "train-10k.txt"
    result = run_json("train", "pnn", path)
    assert result["baseline"]["auc"] >= 0.735  # scikit-learn's logistic regression has 0.736
    assert result["test"]["auc"] >= result["baseline"]["auc"] - 0.005


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["[red]absent.txt"], "[red]absent.txt is not a file"),
        (["--hidden", "4,x"], "expected widths"),
        (["--test", "a.txt"], "needs DATA"),
        (["--dropout", "2"], "dropout is 2.0; expected a number from 0 to 1"),
        (["--resume"], "need --out"),
        (["--lr", "1e30", "--epochs", "1"], "try a lower learning rate"),
    ],
)
def test_mistakes_get_a_message(words, message):
    result = run("train", "pnn", *words)
    assert result.exit_code != 0
    assert message in result.stderr


def test_bench_reports_every_contender():
    with mock.patch("fastrec.cli.bench.HEADLINE", [Case("fm", (8, 3, 4))]):
        [row] = run_json("bench", "--seconds", 0)["rows"]
        assert "fm B=8 N=3 M=4" in run("bench", "--seconds", 0).stdout
    assert list(row["seconds"]) == ["fastrec", "squares"]


SMALL_DEEPCONN = ("train", "deepconn", "--dim", 16, "--filters", 16, "--length", 60)


def test_deepconn_reports_by_review_count():
    result = run_json("train", "deepconn", "--dim", 64, "--length", 100, "--batch-size", 64)
    assert result["test"]["mse"] < result["baseline"]["mse"] < result["mean"]["mse"]
    groups = result["test"]["by_user_reviews"].values()
    pooled = sum(g["rows"] * g["mse"] for g in groups) / sum(g["rows"] for g in groups)
    assert pooled == pytest.approx(result["test"]["mse"])


def test_one_command_trains_every_variant_over_several_seeds():
    shown = run(*SMALL_DEEPCONN, "--epochs", 1, "--variant", "all", "--seeds", 2).stdout
    assert shown.count("±") == 9 * 3  # MSE, RMSE and MAE
    for name in (
        "global mean",
        "item biases",
        "+ biases",
        "-User",
        "-Item",
        "-TFIDF",
        "-Random",
        "-DP",
    ):
        assert name in shown


@pytest.mark.slow
def test_deepconn_on_real_reviews(real_data):
    path = real_data / "reviews" / "Musical_Instruments_5.json.gz"
    result = run_json("train", "deepconn", path, "--seeds", 5)
    assert result["test"]["mse"] <= result["baseline"]["mse"]
    assert result["paper"]["mse"] < result["mean"]["mse"]

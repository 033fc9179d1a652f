import json
import statistics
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
    result = run_json("train", "pnn", "--epochs", 2)
    assert result["test"]["auc"] > result["baseline"]["auc"] + 0.1
    assert result["test"]["logloss"] < result["baseline"]["logloss"]
    shown = run("train", "pnn", "--epochs", 2)
    assert f"{result['test']['auc']:.4f}" in shown.stdout
    assert "epoch  2" in shown.stderr


def test_pnn_on_real_criteo_rows(real_data, no_formula):
    path = real_data / "criteo" / "train-10k.txt"
    aucs = [run_json("train", "pnn", path, "--seed", seed)["test"]["auc"] for seed in range(5)]
    assert statistics.mean(aucs) >= 0.72


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["[red]absent.txt"], "[red]absent.txt is not a file"),
        (["--hidden", "4,x"], "expected widths"),
        (["--test", "a.txt"], "needs DATA"),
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

"""`fastrec bench` on a shape of the user's."""

import json

import pytest
import torch
from typer.testing import CliRunner

import fastrec
from fastrec.bench.cases import BENCHMARKS, parse_case
from fastrec.bench.workloads import WORKLOADS
from fastrec.cli import app


def bench(*words):
    arguments = ["bench", "--seconds", "0", *map(str, words)]
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


@pytest.fixture(autouse=True)
def _quick_timing(monkeypatch):
    monkeypatch.setattr("fastrec.bench.timing.TURN_SECONDS", {"cpu": 0})
    monkeypatch.setattr("fastrec.bench.timing.MIN_TURNS", 1)
    monkeypatch.setattr("fastrec.bench.timing.FMA_LOOP_LENGTH", 4096)


@pytest.mark.parametrize("op", BENCHMARKS)
def test_every_operation_can_be_timed_at_its_least_sizes(op):
    axes = WORKLOADS[op].axes.items()
    words = [f"{x}={axis.minimum if isinstance(axis.minimum, int) else 1}" for x, axis in axes]
    [row] = json.loads(bench(op, *words, "--json").stdout)["rows"]
    assert row["case"].startswith(" ".join([op, *words]))
    assert list(row["seconds"]) == ["fastrec", *BENCHMARKS[op].rivals, *BENCHMARKS[op].cpu_rivals]


def test_sizes_left_out_are_the_headlines():
    assert parse_case("ipnn D=7 B=3").shape == {"B": 3, "N": 39, "M": 16, "D": 7}
    assert parse_case("text_cnn table=trained").choices == {"table": "trained", "tokens": "text"}


def test_the_output_and_the_saved_file_say_what_ran_where(tmp_path):
    with fastrec.use_backend("reference"):
        result = bench(
            "fm", "B=8", "--forward", "--dtype", "bfloat16", "--out", tmp_path / "a.json"
        )
    assert "Forward alone in bfloat16" in result.stdout
    [line] = [line for line in result.stdout.splitlines() if "fm B=8 N=39 M=16" in line]
    assert line.split()[-1] == "reference"
    run = json.loads((tmp_path / "a.json").read_text())
    [row], environment = run["rows"], run["environment"]
    assert (row["backend"], row["dtype"], row["backward"]) == ("reference", "bfloat16", False)
    assert environment["processor"] in run["machine"]
    assert environment["threads"] == torch.get_num_threads()
    assert environment["torch"] == torch.__version__


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("ipn", "there is no operation 'ipn'; expected one of ffm, fm, fm_dense, ipnn"),
        ("B=4", "there is no operation 'B=4'"),
        ("fm D=4", "fm has no axis 'D'. It takes B=4096 (rows in the batch), N=39 (fields), M="),
        ("fm 512", "expected AXIS=SIZE, got '512'. It takes B="),
        ("fm B=4 B=5", "B is given twice"),
        ("fm M=1.5", "M (embedding size) is '1.5'; expected a positive whole number"),
        ("fm B=0", "B (rows in the batch) is 0; expected at least 1"),
        ("ffm N=1", "N (fields) is 1; expected at least 2"),
        ("text_cnn L=2", "L (tokens in a text) is 2; expected at least T=3"),
        ("text_cnn table=yes", "is 'yes'; expected frozen or trained"),
        ("ffm B=1000000000000", "GB; choose smaller sizes"),
        ("fm --out missing/fm.json", "there is no folder missing"),
    ],
)
def test_a_mistake_is_explained(words, message):
    result = bench(*words.split())
    assert result.exit_code == 1
    assert message in result.stderr


def test_the_help_lists_every_operations_axes():
    text = " ".join(bench("--help").stdout.split())
    assert "ipnn: B=4096 (rows in the batch), N=39 (fields), M=16 (embedding size), D=400" in text
    assert all(f" {op}: B=" in text for op in BENCHMARKS)

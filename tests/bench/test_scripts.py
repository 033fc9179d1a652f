"""The scripts in bench/ that need no other library, and the pytest-benchmark cases."""

import json
import os
import subprocess
import sys
from unittest import mock

import pytest
import torch

from bench.embeddings import all_rows
from bench.gpu_workers import Failure, measure_in_turn
from bench.operations import speedups
from bench.results import markdown, pages
from bench.sweep import __main__ as sweep
from bench.training import steps
from fastrec.bench.cases import BENCHMARKS, GPU_CASES


def run_script(module, *words):
    with mock.patch("sys.argv", [module.__name__, *map(str, words)]):
        module.main()


def test_a_seed_gives_the_draws_that_were_recorded(pytestconfig):
    """Runs of the sweep can be compared only while a seed keeps its draws."""
    runs = pages.read_runs(pytestconfig.rootpath / "docs" / "results").values()
    recorded = [(run, row) for run in runs if run["benchmark"] == "sweep" for row in run["worst"]]
    assert recorded
    for run, row in recorded:
        drawn = [
            (
                " ".join(f"{axis}={size}" for axis, size in shape.items()),
                str(x.dtype),
                x.gradients,
                x.threads,
            )
            for shape, x in sweep.draws(
                row["subject"], run["seed"], run["summary"][0]["draws"], False
            )
        ]
        assert (row["shape"], f"torch.{row['dtype']}", row["gradients"], row["threads"]) in drawn


def test_saved_runs_become_pages(tmp_path, threads):
    run_script(speedups, "--only", "fm B=32 ", "--seconds", 0, "--out", tmp_path)
    run_script(sweep, "fm", "MLP", "--seed", 0, "--draws", 1, "--out", tmp_path)
    runs = pages.read_runs(tmp_path)
    assert [len(run["rows"]) for run in runs.values()] == [2, 2]
    operations, swept = pages.draw_pages(runs).values()
    assert operations.count("| fm B=32 N=26 M=16 (eager rivals only) |") == 2
    assert "| all | 2 |" in swept


def test_steps_are_timed_against_both_products_and_the_roof(tmp_path, monkeypatch):
    monkeypatch.setattr(steps, "ROWS_DRAWN", 64)
    sizes = ("--table-rows", 2000, "--batch", 8, "--seconds", 0)
    run_script(steps, "both", *sizes, "--eager", "--batch-norm", "--out", tmp_path)
    [run] = pages.read_runs(tmp_path).values()
    [row] = run["rows"]
    assert list(row["seconds"]) == ["fastrec", "eager", "oneDNN"]
    per_row = 624 * 400 + 2 * 400 * 400 + 400 + 39 * 16 * 400 + 136 * 400
    assert row["roof_seconds"] * row["peak_flops"] == pytest.approx(2 * 3 * 8 * per_row)
    assert "float32, batch norm" in markdown.sections(run)[0]


def test_the_benchmark_of_all_rows_becomes_a_page(tmp_path):
    sizes = ("--table-rows", 2000, "--batch", 4, "--steps", 16)
    run_script(all_rows, "fm", *sizes, "--seconds", 0, "--out", tmp_path)
    [page] = pages.draw_pages(pages.read_runs(tmp_path)).values()
    assert " × 156 |" in page
    assert "| FM |" in page


def test_a_gpus_rows_get_columns_of_their_own():
    """The times are made up, to be recognised in the cells."""
    row = {
        "case": "fm",
        "dtype": "float32",
        "backward": True,
        "seconds": {"fastrec": 0.004, "squares": 0.012, "squares, compiled": 0.016},
        "speedup": {"usual": 3, "best_plain": 3},
        "peak_bytes": {"fastrec": 10**6, "squares": None},
        "share_of_roof": 0.5,
        "gpu_seconds": {"fastrec": 0.001, "squares": 0.007, "squares, compiled": 0.002},
    }
    [text] = markdown.operations({"environment": {"gpu": "a card"}, "rows": [row]})
    assert "| fm | 4 | 3.00 | 3.00 | 1 | 2.00 | 50% | 1, ? | squares; squares, compiled |" in text


def test_each_gpu_shape_is_timed_once_in_each_dtype():
    jobs = speedups.gpu_jobs("headline") + speedups.gpu_jobs("other")
    tasks = [(task.case, task.dtype) for job in jobs for task in job]
    assert len(set(tasks)) == len(tasks)
    assert {case for case, _ in tasks} >= set(GPU_CASES)
    assert {case.op for case, _ in tasks} == set(BENCHMARKS)


def prepare_stand_in(job):
    if job == "crashes":
        os._exit(1)
    return {"first": lambda: 1 / job, "second": lambda: job}


def test_gpu_workers_go_on_after_a_failure():
    found = list(measure_in_turn(prepare_stand_in, [0, "crashes", 2], workers=3))
    assert [x.what if isinstance(x, Failure) else x for x in found] == [
        "first",
        0,
        "crashes",
        0.5,
        2,
    ]
    assert "ZeroDivisionError" in found[0].error


def test_pytest_benchmark_saves_a_shape_of_ones_own_with_the_environment(tmp_path, pytestconfig):
    options = ["--shape", "fm B=8 N=3", "-k", "fm-B8-N3-M16-fastrec", "--benchmark-max-time=0"]
    options += [
        "--benchmark-save=mine",
        f"--benchmark-storage={tmp_path}",
        "-p",
        "no:cacheprovider",
    ]
    command = [sys.executable, "-m", "pytest", "bench", *options]
    # pytest-benchmark turns itself off where it finds the variables of an xdist worker.
    variables = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_XDIST")}
    done = subprocess.run(
        command, cwd=pytestconfig.rootpath, env=variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    [path] = tmp_path.glob("*/0001_mine.json")
    saved = json.loads(path.read_text())
    environment = saved["machine_info"]["fastrec"]
    assert environment["torch"] == torch.__version__
    assert environment["threads"] >= 1
    assert [case["params"]["backward"] for case in saved["benchmarks"]] == [False, True]
    assert saved["benchmarks"][0]["extra_info"]["backend"] == environment["backend"]

"""The runner of `make gpu-check`, with stand-ins for its stages."""

import fcntl
import signal
import subprocess
import sys
import time

import pytest

from tests.gpu import check, stages

PASSES = "def test_cuda_passes(): pass\n"
FAILS = "def test_cuda_fails(): assert 6 * 7 == 41\n"
SKIPS = "import pytest\ndef test_cuda_skips(): pytest.skip()\ndef test_cpu(): pass\n"
HANGS = "import time\ndef test_cuda_hangs(): time.sleep(100)\n"
FALLS_BACK = """
import warnings

def test_cuda_falls_back():
    warnings.warn("fastrec uses the plain PyTorch formula for fm on cuda:0", RuntimeWarning)
"""
BREAKS_THE_CONTEXT = """
import sys
from unittest import mock

def test_cuda_breaks_the_context():
    sys.modules["torch"] = mock.Mock(**{"cuda.synchronize.side_effect": RuntimeError})
    raise RuntimeError("an illegal memory access")

def test_cuda_needs_a_sound_context():
    assert "torch" not in sys.modules
"""


def script(code):
    return stages.Script(("-c", code))


@pytest.fixture
def suite(tmp_path):
    """Makes a stage of the tests in these sources."""

    def make(*sources):
        folder = tmp_path / f"suite{len(list(tmp_path.iterdir()))}"
        folder.mkdir()
        (folder / "pytest.ini").touch()
        for number, source in enumerate(sources):
            (folder / f"test_{number}.py").write_text(source)
        return stages.Tests((str(folder),))

    return make


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs the command on stand-ins. Returns its status, its summary by stage, and its log."""

    def run(stand_ins, *words):
        monkeypatch.setattr(check, "STAGES", stand_ins)
        monkeypatch.setattr(check, "describe_machine", lambda: "Some card")
        monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # The others are slow to load.
        monkeypatch.setenv("PYTEST_PLUGINS", "xdist.plugin")
        status = check.main([*words, "--out", str(tmp_path / "out"), "--workers", "1"])
        *lines, _ = capsys.readouterr().out.partition("\n\nSome card\n")[2].splitlines()
        summary = {line.split()[0]: line.split("  ")[-1].strip() for line in lines}
        return status, summary, (tmp_path / "out" / check.LOG).read_text()

    return run


def test_the_run_goes_on_after_failures_and_reports_each(run, suite):
    status, summary, log = run(
        {
            "wrong": suite(FAILS + PASSES, FALLS_BACK, "import a_missing_module"),
            "skipped": suite(SKIPS),
            "crash": script("raise SystemExit(3)"),
            "right": suite(PASSES, SKIPS),
        }
    )
    assert status == 1
    assert summary == {
        "wrong": "FAILED: 1 passed, 3 failed, 0 skipped",
        "skipped": "FAILED, no test ran: 0 passed, 0 failed, 1 skipped",
        "crash": "FAILED: exit status 3",
        "right": "ok: 1 passed, 0 failed, 1 skipped",
    }
    assert "a_missing_module" in log


def test_a_chosen_stage_runs_alone_and_gets_the_folder(run, tmp_path):
    writes = script("import sys; open(sys.argv[1] + '/timings', 'w')")
    status, summary, _ = run({"other": script("1 / 0"), "writes": writes}, "writes")
    assert (status, summary) == (0, {"writes": "ok: exit status 0"})
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"timings", check.LOG}


def test_a_stage_that_is_stopped_keeps_its_results_so_far(run, suite):
    stand_ins = {"slow": suite(PASSES + FAILS + HANGS), "next": script("")}
    status, summary, log = run(stand_ins, "--limit", "6")
    assert status == 1
    assert summary == {
        "slow": "UNFINISHED: 1 passed, 1 failed, 0 skipped",
        "next": "ok: exit status 0",
    }
    assert "assert 6 * 7 == 41" in log
    assert "running test_0.py::test_cuda_hangs" in log


@pytest.fixture
def interruptible():
    """Makes SIGINT raise, even where a shell has started the tests in the background."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_an_interruption_ends_the_run_and_every_process_of_the_stage(run, tmp_path, interruptible):
    holds_a_lock_and_interrupts = script(
        "import fcntl, os, signal, sys, time\n"
        "fcntl.flock(file := open(sys.argv[1] + '/lock', 'w'), fcntl.LOCK_EX)\n"
        "if os.fork(): os.kill(os.getppid(), signal.SIGINT)\n"
        "time.sleep(30)"
    )
    started = time.monotonic()
    status, summary, _ = run({"first": holds_a_lock_and_interrupts, "next": script("")})
    assert (status, summary) == (1, {"first": "UNFINISHED: stopped", "next": "not started"})
    with open(tmp_path / "out" / "lock") as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # This waits for as long as the forked child lives.
    assert time.monotonic() - started < 20


def test_a_worker_with_a_broken_context_is_replaced(run, suite):
    _, summary, log = run({"fault": suite(BREAKS_THE_CONTEXT)})
    assert summary == {"fault": "FAILED: 1 passed, 1 failed, 0 skipped"}
    assert "an illegal memory access" in log


def test_each_name_in_the_first_stage_still_finds_a_test():
    stage = stages.STAGES["kernels"]
    words = ["--collect-only", "-q", "-k", f"cuda and ({stage.keywords})", *stage.paths]
    command = [sys.executable, "-m", "pytest", *words]
    found = subprocess.run(command, cwd=check.ROOT, capture_output=True, text=True).stdout
    for keywords in stages.KERNEL_TESTS:
        parts = keywords.split(" and ")
        assert any(all(part in line for part in parts) for line in found.splitlines()), keywords

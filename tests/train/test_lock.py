"""One run at a time in a folder. Run as a module, this is what each process of torchrun does."""

import multiprocessing
import os
import signal
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest

from fastrec.train import Diverged, ModelError, Watcher, checkpoint, load, train
from tests.train.runs import without_learning_curve
from tests.train.test_distributed import torchrun

ROWS = {"user": ["a", "b"] * 50, "label": [0, 1] * 50}
IN_USE = "another run is using"


@pytest.fixture(autouse=True)
def _no_learning_curve():
    with without_learning_curve():
        yield


def run(out, **options):
    return train("fm", ROWS, out=out, **{"epochs": 1, "overwrite": True} | options)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


class AfterEachEpoch(Watcher):
    def __init__(self, action):
        self.action = action

    def epoch(self, _):
        self.action()


@pytest.mark.parametrize("existing", [False, True])
def test_a_second_run_is_refused_by_any_path(tmp_path, monkeypatch, existing):
    monkeypatch.chdir(tmp_path)
    out = tmp_path / "deep" / "model"
    Path("link").symlink_to(out)
    if existing:
        run(out)

    def rivals():
        for path in (out, "link", "deep/../deep/model/"):
            with pytest.raises(ModelError, match=IN_USE):
                run(path, overwrite=False)
        with ThreadPoolExecutor() as pool, pytest.raises(ModelError, match=IN_USE):
            pool.submit(run, out, resume=True).result()

    run(out, epochs=2, watcher=AfterEachEpoch(rivals))  # before the first save, and after it
    assert load(out).settings.epochs == 2
    assert names(out.parent) == ["model"]
    assert names(out)[1:] == ["history.csv", "model.json"]


def test_a_folder_that_is_made_during_the_run_is_locked_too(tmp_path):
    out = tmp_path / "model"

    def rival():
        out.mkdir(exist_ok=True)
        (out / "notes.txt").write_text("mine")
        with pytest.raises(ModelError, match=IN_USE):
            run(out)

    run(out, epochs=2, watcher=AfterEachEpoch(rival))
    assert names(tmp_path) == ["model"]
    assert names(out) == ["fastrec-save-2", "history.csv", "model.json", "notes.txt"]


def test_a_run_that_fails_releases_the_lock_and_leaves_nothing(tmp_path):
    out = tmp_path / "a" / "b" / "model"
    with pytest.raises(Diverged) as kept_alive:  # its traceback still refers to the run
        run(out, learning_rate=1e30, batch_size=8)
    assert names(tmp_path) == []
    run(out)
    with pytest.raises(ModelError, match="already has") as also_kept_alive:
        run(out, overwrite=False)
    run(out)
    del kept_alive, also_kept_alive


def test_runs_that_come_and_go_never_overlap(tmp_path):
    alone, saves = threading.Lock(), []

    def compete(_):
        for _ in range(60):
            try:
                with checkpoint.Writer(tmp_path / "model") as writer:
                    assert alone.acquire(blocking=False)
                    writer.write({"config.json": len(saves)})
                    saves.append(1)
                    alone.release()
            except ModelError as error:
                if IN_USE not in str(error):
                    raise

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(compete, range(4)))
    assert checkpoint.read(tmp_path / "model").config == len(saves) - 1
    assert names(tmp_path) == ["model"]


def in_child(function):
    process = multiprocessing.get_context("fork").Process(target=function)
    process.start()
    process.join()
    return process.exitcode


@pytest.mark.parametrize("existing", [False, True])
@pytest.mark.parametrize("moment", ["_write_files", "Writer._clean_up"])
def test_a_run_killed_while_it_saves_blocks_nothing(tmp_path, existing, moment):
    out = tmp_path / "model"
    if existing:
        run(out)

    def die_while_saving():
        def die(*_):
            os.kill(os.getpid(), signal.SIGKILL)

        with (
            checkpoint.Writer(out) as writer,
            mock.patch(f"fastrec.train.checkpoint.writer.{moment}", die),
        ):
            writer.write({"config.json": {}})

    assert in_child(die_while_saving) == -signal.SIGKILL
    run(out)
    assert names(tmp_path) == ["model"]
    assert names(out)[1:] == ["history.csv", "model.json"]


def test_saving_needs_no_writable_parent_and_loading_no_writable_folder():
    def save_and_read():
        if os.geteuid() == 0:  # root may write anywhere
            os.setuid(65534)
        with tempfile.TemporaryDirectory() as parent:
            out = Path(parent, "model")
            out.mkdir()
            out.parent.chmod(0o555)
            with checkpoint.Writer(out) as writer:
                writer.write({"config.json": 7})
                with pytest.raises(ModelError, match=IN_USE), checkpoint.Writer(out):
                    pass
                assert checkpoint.read(out).config == 7
            out.chmod(0o555)
            assert checkpoint.read(out).config == 7

    assert in_child(save_and_read) == 0


@pytest.mark.slow
def test_under_torchrun_every_process_is_refused(tmp_path):
    with checkpoint.Writer(tmp_path / "model"):
        done = torchrun("-m", "tests.train.test_lock", tmp_path / "model")
    assert done.stdout.count(IN_USE) == 2


if __name__ == "__main__":
    with pytest.raises(ModelError) as refusal:
        run(sys.argv[1])
    print(refusal.value)

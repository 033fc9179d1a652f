"""What `predict --out` replaces, and what it keeps."""

import os
import shutil
import stat
from unittest import mock

import pytest

from fastrec.train import SettingError, train
from fastrec.train.checkpoint.output import open_output
from tests.cli.test_commands import run
from tests.train.runs import without_learning_curve

LINKS = pytest.mark.parametrize("link", [os.symlink, os.link], ids=["symbolic", "hard"])


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("output")
    (folder / "rows.csv").write_text("user,label\n" + "a,0\nb,1\n" * 20)
    with without_learning_curve():
        train("fm", folder / "rows.csv", out=folder / "model", epochs=1)
    return folder


@pytest.fixture
def here(original, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(original, tmp_path, dirs_exist_ok=True))
    return tmp_path


def predict(*words):
    return run("predict", "model", "rows.csv", *words)


def writing(here, overwrite):
    inputs = [here / "other.csv", here / "rows.csv"]
    return open_output(here / "out", inputs=inputs, model=here / "model", overwrite=overwrite)


@LINKS
def test_scores_are_written_through_a_link_and_the_mode_is_kept(here, link):
    target = here / "target"
    target.write_text("old\n" * 1000)
    target.chmod(0o640)
    link(target, "out")
    assert "out exists; --overwrite" in predict("--out", "out").stderr
    predict("--out", "out", "--overwrite")
    assert target.read_text() == predict().stdout
    assert target.samefile("out")
    assert stat.S_IMODE(target.stat().st_mode) == 0o640
    assert sorted(os.listdir()) == ["model", "out", "rows.csv", "target"]


@LINKS
@pytest.mark.parametrize(
    "name",
    ["rows.csv", "model/model.json", "model/history.csv", "model/fastrec-save-1/config.json"],
)
def test_the_data_and_the_model_are_never_replaced(here, link, name):
    before = (here / name).read_bytes()
    link(here / name, "out")
    for out in (name, "out"):
        assert "give --out another file" in predict("--out", out, "--overwrite").stderr
    assert (here / name).read_bytes() == before


def test_another_model_is_kept_but_scores_may_lie_beside_one(here):
    shutil.copytree("model", "other")
    assert "a file of the model" in predict("--out", "other/model.json", "--overwrite").stderr
    for _ in range(2):
        assert predict("--out", "model/scores.txt", "--overwrite").exit_code == 0


def test_a_file_that_appears_during_scoring_is_kept(here):
    with pytest.raises(SettingError, match="out exists"), writing(here, overwrite=False):
        (here / "out").write_text("mine")
    assert (here / "out").read_text() == "mine"
    (here / "out").unlink()
    with pytest.raises(SettingError, match="the data to score"), writing(here, overwrite=True):
        os.link("rows.csv", "out")
    assert sorted(os.listdir()) == ["model", "out", "rows.csv"]


def test_two_writers_do_not_mix_their_scores(here):
    with writing(here, overwrite=True) as first:
        first.write(b"first")
        with writing(here, overwrite=True) as second:
            second.write(b"the second")
        assert (here / "out").read_text() == "the second"
    assert (here / "out").read_text() == "first"


def test_a_failure_leaves_the_old_scores(here):
    (here / "out").write_text("old")
    (here / "rows.csv").write_text("wrong,columns\n1,2\n")
    assert predict("--out", "out", "--overwrite").exit_code == 1
    assert (here / "out").read_text() == "old"
    assert sorted(os.listdir()) == ["model", "out", "rows.csv"]


def test_only_a_failed_write_is_blamed_on_the_output(here):
    assert "cannot write missing/out: No such file" in predict("--out", "missing/out").stderr
    with mock.patch("fastrec.cli.saved.load", side_effect=PermissionError(13, "denied", "model")):
        assert predict("--out", "out").stderr == "fastrec: model: denied\n"


def test_a_file_system_without_hard_links(here):
    with mock.patch("os.link", side_effect=PermissionError):
        predict("--out", "out")
    assert (here / "out").read_text() == predict().stdout

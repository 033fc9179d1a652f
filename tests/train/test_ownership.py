"""Saving replaces and deletes only fastrec's own files."""

import shutil
from pathlib import Path

import pytest
from matplotlib.figure import Figure

from fastrec.train import ModelError, load, train
from tests.train.runs import without_learning_curve
from tests.train.test_lock import AfterEachEpoch, names, run

NAMES = ["model.json", "history.csv", "learning-curve.png"]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model"
    run(path, epochs=2)
    return path


@pytest.fixture
def model(original, tmp_path):
    with without_learning_curve():
        yield shutil.copytree(original, tmp_path / "model")


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def assert_refused(out, message, data=None, **options):
    before = contents(out.parent)
    with pytest.raises(ModelError, match=message):
        train("fm", data, out=out, **options)
    assert contents(out.parent) == before


@pytest.mark.parametrize("flag", ["overwrite", "resume"])
@pytest.mark.parametrize("beside_a_model", [False, True])
@pytest.mark.parametrize("name", NAMES)
def test_a_users_file_under_one_of_our_names_is_kept(model, name, beside_a_model, flag):
    out = model if beside_a_model else model.with_name("other")
    out.mkdir(exist_ok=True)
    if name == "learning-curve.png":
        Figure().savefig(out / name)
    else:
        (out / name).write_text('{"format": "layers"}' if name == "model.json" else "epoch,loss\n")
    assert_refused(out, f"{name} that is not part of a fastrec model", **{flag: True})


def test_a_history_that_the_user_added_to_is_kept(model):
    with (model / "history.csv").open("a") as file:
        file.write("the best so far\n")
    assert_refused(model, r"history\.csv that is not part", overwrite=True)


@pytest.mark.parametrize("name", NAMES)
def test_a_link_and_its_target_are_kept(model, name):
    (model / name).symlink_to((model / name).rename(model.with_name(name)))
    assert_refused(model, f"{name} that is not part", overwrite=True)
    assert (model / name).is_symlink()


@pytest.mark.parametrize("role", ["data", "test"])
def test_an_input_is_kept_even_if_fastrec_wrote_it(model, role):
    link = model.with_name("rows.csv")
    link.symlink_to(model / "history.csv")
    options = {"data": {"label": [0, 1]}, role: link}
    assert_refused(model, r"history\.csv is an input of this run", **options, overwrite=True)


def test_lookalikes_and_additions_are_kept(model):
    shutil.copytree(model / "fastrec-save-2", model / "fastrec-save-9")  # a backup
    added = ["fastrec-save-1/config.json", "fastrec-save-2/rows.csv", "fastrec-save-2/config.json"]
    added += [f".{name}.partial" for name in NAMES] + ["../.new.partial/fastrec-save-1/notes"]
    for name in added:
        (model / name).parent.mkdir(parents=True, exist_ok=True)
        (model / name).write_text("mine")
    run(model)
    run(model.with_name("new"))
    assert {(model / name).read_text() for name in added} == {"mine"}
    assert len(names(model / "fastrec-save-9")) == 5
    assert names(model / "fastrec-save-2") == ["config.json", "rows.csv"]
    assert load(model).settings.epochs == 1


def test_a_checkpoint_behind_a_link_is_kept(model):
    moved = (model / "fastrec-save-2").rename(model.with_name("elsewhere"))
    (model / "fastrec-save-2").symlink_to(moved)
    before = contents(moved)
    run(model)
    assert contents(moved) == before


def test_files_that_the_user_writes_during_the_run_are_kept(model):
    def write():
        for name in NAMES[1:]:
            (model / name).write_text("mine")

    run(model, watcher=AfterEachEpoch(write))
    assert {(model / name).read_text() for name in NAMES[1:]} == {"mine"}


def test_a_folder_of_format_version_1_is_replaced_whole(tmp_path):
    stored = Path(__file__).parents[1] / "stored" / "version1" / "fm"
    out = shutil.copytree(stored, tmp_path / "model")
    run(out)
    assert names(out) == ["fastrec-save-3", *sorted(NAMES)]
    for name in NAMES:
        assert (out / name).read_bytes() != (stored / name).read_bytes()

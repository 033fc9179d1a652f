"""Saved models: what they predict, and what is refused."""

import csv
import itertools
import json
import resource
import shutil
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import log_loss, roc_auc_score

from fastrec.data import DataError
from fastrec.train import Diverged, ModelError, Watcher, checkpoint, load, train
from fastrec.train.objective import LogLoss
from tests.data.datasets import columns, save, shop
from tests.train.runs import TABULAR_MODELS, assert_same, review_columns, small


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model"
    train("fm", **small("fm"), out=path)
    return path


@pytest.fixture
def model(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


@pytest.mark.parametrize("task", ["clicks", "ratings"])
@pytest.mark.parametrize("kind", TABULAR_MODELS)
def test_a_loaded_model_scores_as_the_trained_one(tmp_path, kind, task):
    rows, test = (pd.DataFrame(shop(2000, seed)) for seed in (0, 1))
    if task == "ratings":
        rows["label"], test["label"] = 500 + 100 * rows["label"], 500 + 100 * test["label"]
    result = train(kind, rows, test=test, out=tmp_path / "m", batch_size=32, epochs=4)
    loaded = load(tmp_path / "m")
    scores, logits = loaded.evaluate(test), []  # which rank rows that tie as float32 probabilities
    with loaded.module.register_forward_hook(lambda *call: logits.extend(call[-1].tolist())):
        found = loaded.predict(test)
    assert scores["test"] == result.report["test"]
    shuffled = test.drop(columns="label").rename(columns=str.upper).iloc[::-1, ::-1].assign(x=1)
    assert result.model.predict(shuffled)[::-1] == pytest.approx(found, rel=1e-5)
    if task == "clicks":
        assert scores["test"]["auc"] == pytest.approx(roc_auc_score(test["label"], logits))
        assert scores["test"]["logloss"] == pytest.approx(log_loss(test["label"], found), rel=1e-5)
        assert min(scores["test"]["auc"], result.report["baseline"]["auc"]) > 0.8
    else:
        assert scores["test"]["mse"] == pytest.approx(((found - test["label"]) ** 2).mean(), 1e-4)
        assert (
            max(scores["test"]["mse"], result.report["baseline"]["mse"])
            < 0.7 * scores["baseline"]["mse"]
        )


@pytest.mark.parametrize("variant", ["full", "user", "tfidf", "random"])
def test_a_loaded_deepconn_scores_as_the_trained_one(tmp_path, variant):
    test = review_columns(50, seed=1)
    result = train("deepconn", **small("deepconn"), test=test, variant=variant, out=tmp_path / "m")
    loaded = load(tmp_path / "m")
    assert loaded.evaluate(test)["test"]["mse"] == pytest.approx(result.report["test"]["mse"])
    pairs = {"item": test["item"], "user": test["user"]}
    assert loaded.predict(pairs) == pytest.approx(result.model.predict(pairs))
    assert loaded.recommend("user1") == result.model.recommend("user1")
    frame = pd.DataFrame(review_columns())
    unmet = set(loaded.library.items) - set(frame["item"][frame["user"] == "user1"])
    assert {item for item, _ in loaded.recommend("user1", 99)} == unmet


@pytest.mark.parametrize("kind", TABULAR_MODELS)
def test_rows_wider_than_any_in_training(tmp_path, kind):
    path = save(tmp_path / "a.libffm", "1 0:1:1 1:2:1\n0 0:3:1 1:4:1\n" * 50)
    trained = train(kind, path, epochs=1).model
    alone = trained.predict(save(tmp_path / "b", "0:1:1 1:2:1\n"))
    wide = trained.predict(save(tmp_path / "c", "0:1:1 1:2:1\n0:1:1 0:3:1 0:9:1\n"))
    assert wide[0] == pytest.approx(alone[0], rel=1e-5)
    with pytest.raises(DataError, match="the model needs a libffm"):
        trained.predict(columns(shop()) | {"label": [1] * 600})


def test_missing_columns_are_named(original):
    with pytest.raises(DataError, match=r"lacks the column\(s\) member, price"):
        load(original).predict({"user": ["7"], "size": [36]})


def test_history_and_learning_curve(original):
    history = list(csv.DictReader((original / "history.csv").open()))
    assert [row["epoch"] for row in history] == ["1", "2", "3"]
    assert {"training_logloss", "validation_logloss", "validation_auc"} < history[0].keys()
    assert (original / "learning-curve.png").read_bytes().startswith(b"\x89PNG")


def test_early_stopping_keeps_the_best_weights():
    noise = np.random.default_rng(0).integers([2, 40, 40, 40], size=(2, 600, 4))
    result = train("deepfm", noise[0], validation=noise[1], label=0, linear_start=False)
    losses = [record["validation_logloss"] for record in result.report["history"]]
    assert len(losses) == result.report["best_epoch"] + result.report["settings"]["patience"]
    assert result.model.evaluate(noise[1])["test"]["logloss"] == min(losses) < losses[-1]


@pytest.mark.parametrize("kind", ["pnn", "deepfm", "deepconn"])
def test_bfloat16_trains_nearly_as_float32(kind):
    options = small(kind) | ({} if kind == "deepconn" else {"linear_start": False})
    half, full = (train(kind, **options, bfloat16=x).report["test"] for x in (True, False))
    name = "mse" if kind == "deepconn" else "logloss"
    assert half[name] != full[name]
    assert half[name] == pytest.approx(full[name], rel=0.05)


def test_auc_with_ties_and_with_more_scores_than_bins():
    scores = torch.randn(20_000)
    labels = (torch.randn(20_000) < scores).float()

    def auc(found):
        batches = zip(found.split(999), labels.split(999), itertools.repeat(None))
        return LogLoss().scores(batches)["auc"]

    assert auc(scores.round()) == pytest.approx(roc_auc_score(labels, scores.round()), abs=1e-12)
    with mock.patch("fastrec.train.metrics.MAX_AUC_BINS", 2000):
        assert auc(scores) == pytest.approx(roc_auc_score(labels, scores), abs=1e-4)


def test_a_model_is_never_overwritten_unasked(model, original):
    for options in ({}, {"start": model}):
        with pytest.raises(ModelError, match=r"already has a model\.json; give resume=True"):
            train("fm", **small("fm"), out=model, **options)
    with pytest.raises(Diverged, match="of epoch 1; try a lower learning rate"):
        train("fm", **small("fm"), out=model, overwrite=True, learning_rate=1e30)
    assert_same(model, original)
    (model / "notes.txt").write_text("mine")
    train("pnn", **small("pnn"), out=model, overwrite=True)
    assert load(model).kind == "pnn"
    assert len(list(model.iterdir())) == 5  # the notes, and no earlier checkpoint


def test_two_runs_do_not_share_a_folder(tmp_path, original):
    class Rival(Watcher):
        def epoch(self, _):
            shutil.copytree(original, tmp_path / "m")

    with pytest.raises(ModelError, match="another run has saved there"):
        train("pnn", **small("pnn"), out=tmp_path / "m", watcher=Rival())
    assert_same(tmp_path / "m", original)


@pytest.mark.parametrize("existing", [True, False])
def test_a_full_disk_leaves_the_last_model_whole(model, original, existing):
    out = model if existing else model.with_name("new")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    before, write = set(model.parent.rglob("*")), checkpoint.Writer.write

    def with_a_full_disk(*arguments):
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, usual[1]))
        try:
            write(*arguments)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)

    with (
        mock.patch.object(checkpoint.Writer, "write", with_a_full_disk),
        pytest.raises(ModelError, match=r"cannot save to .*too large"),
    ):
        train("pnn", **small("pnn"), out=out, overwrite=True)
    assert set(model.parent.rglob("*")) == before
    assert_same(model, original)


@pytest.mark.parametrize("damage", ["flip", "cut", "delete"])
def test_damage_to_any_file_is_refused(model, damage):
    for path in [*model.glob("*/*"), model / "model.json"]:
        whole = path.read_bytes()
        if damage == "delete":
            path.unlink()
        else:
            path.write_bytes(whole[:-1] + (b"" if damage == "cut" else bytes([whole[-1] ^ 1])))
        with pytest.raises(ModelError, match=f"(is damaged|is not a saved model).*{path.name}"):
            load(model)
        path.write_bytes(whole)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 4, "save": None}, "version 4, newer than this fastrec's 3; upgrade"),
        ({"format": "other"}, "not as fastrec writes it"),
        ({"save": "../elsewhere"}, "not as fastrec writes it"),
    ],
)
def test_a_newer_or_foreign_model_is_refused(model, change, message):
    manifest = model / "model.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(ModelError, match=message):
        load(model)


def test_parts_that_do_not_fit_are_refused(model):
    files = checkpoint.read(model).files
    files["config"]["options"]["dim"] += 1
    names = {name: "config.json" if name == "config" else f"{name}.safetensors" for name in files}
    with checkpoint.Writer(model) as writer:
        writer.write({names[name]: content for name, content in files.items()})
    with pytest.raises(ModelError, match="damaged: its parts do not fit"):
        load(model)


def test_every_kind_of_column_is_saved_loaded_and_trained_on(tmp_path):
    draw = np.random.default_rng(0)

    def some(*values):
        return [values[n] for n in draw.integers(len(values), size=400)]

    seconds = 1_700_000_000 + draw.integers(10**7, size=400)
    rows = {
        "label": np.where(seconds % 86400 > 40_000, "go", "stay"),
        "unix": seconds,
        "time": seconds.astype("datetime64[s]"),
        "day": some("13/01/2024", "01/03/2024", "never"),
        "word": some("NA", "", "a"),
        "member": some(True, False),
        "price": some("free", "", *(f"{n}.234,5" for n in range(1, 40))),
        "latitude": some("52.520", "48.137"),
        "user": some(*range(9)),
        "tags": some(["a", "b"], [], ["c"] * 70),
        "vector": draw.normal(size=(400, 2)),
        "device": some({"os": "a"}, None),
        "order": [f"order-{n}" for n in range(400)],
        "nothing": [None] * 400,
    }
    trained = train("deepfm", rows, positive="go", epochs=1, out=tmp_path / "a").model
    assert load(tmp_path / "a").predict(rows).tolist() == trained.predict(rows).tolist()
    train("deepfm", rows, start=tmp_path / "a", learning_rate=0, epochs=1, out=tmp_path / "b")
    assert load(tmp_path / "b").predict(rows) == pytest.approx(trained.predict(rows), abs=1e-6)

"""The defaults that depend on the data, judged as they are shipped."""

from unittest import mock

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import OneHotEncoder

from fastrec.data.tabular.fields import FIRST_VALUE_ID, OOV_ID
from fastrec.data.tabular.schema.column_fields import default_min_count
from fastrec.ops.update_rows.backlog import Backlog
from fastrec.train import ModelError, SettingError, load, train
from fastrec.train.checkpoint.checkpointer import Stopped
from fastrec.train.tabular import defaults
from fastrec.train.tabular.baseline import fit_linear
from fastrec.train.tabular.tables import UnseenValues
from tests.data.datasets import encoded, uneven_rows
from tests.train.runs import CtrlC, assert_same, without_learning_curve

MODELS = ["pnn", "lr", "fm", "ffm", "deepfm", "fnn"]


@pytest.fixture(autouse=True)
def _no_curve():
    with without_learning_curve():
        yield


def planted(rows, users=12, items=12, pairs=0.0, seed=0):
    """Synthetic clicks with an effect for each user and item, and one of this size for the pair."""
    rng = np.random.default_rng(seed)
    user, item = rng.integers(users, size=rows), rng.integers(items, size=rows)
    logits = rng.normal(size=users)[user] + rng.normal(size=items)[item]
    logits += pairs * (-1) ** (user + item)
    label = (rng.logistic(size=rows) < logits).astype(int)
    return {
        "user": np.char.add("u", user.astype(str)),
        "item": np.char.add("i", item.astype(str)),
        "label": label,
    }


@pytest.mark.parametrize("model", MODELS)
def test_a_small_separable_file_is_learned_with_confidence(model):
    rows = {"colour": ["red", "blue"] * 100, "label": [1, 0] * 100}
    red, blue = train(model, rows).model.predict({"colour": ["red", "blue"]})
    assert red > 0.95 > 0.05 > blue


@pytest.mark.parametrize("model", MODELS)
def test_without_interactions_no_model_is_behind_its_baseline(model):
    report = train(model, planted(600, users=40, items=40)).report
    assert report["test"]["logloss"] < report["baseline"]["logloss"] + 0.005


@pytest.mark.parametrize("model", [name for name in MODELS if name != "lr"])
def test_a_small_file_with_interactions_leaves_the_baseline_behind(model):
    report = train(model, planted(1200, pairs=2.5)).report
    assert report["best_epoch"] > 0
    assert report["test"]["auc"] > report["baseline"]["auc"] + 0.15


@pytest.mark.parametrize("task", ["clicks", "ratings"])
def test_the_baseline_is_scikit_learns_solution(task):
    rows = planted(3000, users=300, items=30)
    if task == "ratings":
        rows["label"] = 3 * rows["label"] + np.random.default_rng(0).normal(size=3000)
    data = encoded(rows)
    baseline = fit_linear(data, torch.device("cpu"))
    strength = baseline.l2 * len(data.train)
    fitted, held_out = (part.take(np.arange(len(part))) for part in (data.train, data.test))
    one_hot = OneHotEncoder(handle_unknown="ignore").fit(fitted.inputs[0])
    x, new = (one_hot.transform(part.inputs[0]) for part in (fitted, held_out))
    if task == "clicks":
        # The rows' weights stand in for C, which has another name in later releases.
        weights = np.full(len(fitted), 1 / strength)
        peer = LogisticRegression(tol=1e-8, max_iter=1000).fit(x, fitted.targets, weights)
        expected = peer.predict_proba(new)[:, 1]
    else:
        expected = Ridge(strength / 2, tol=1e-8).fit(x, fitted.targets).predict(new)
    found = baseline.objective.predictions(baseline.model(*held_out.inputs)).detach()
    assert found.numpy() == pytest.approx(expected, abs=0.02 * fitted.targets.std().item())


def test_the_baselines_penalty_follows_the_noise():
    noise = planted(3000, users=300) | {"label": np.random.default_rng(1).integers(2, size=3000)}
    weak, strong = (
        fit_linear(encoded(rows), torch.device("cpu")).l2 for rows in (planted(3000), noise)
    )
    assert strong >= 10 * weak


def test_the_penalty_falls_as_the_published_recipes_do():
    """BARS uses 0.05, 0.01 and 1e-5 at these sizes, with a learning rate of 0.001."""
    for rows, published in [(200_000, 0.05), (1_400_000, 0.01), (33_000_000, 1e-5)]:
        chosen = defaults.automatic_options(defaults.network, rows, {"batch_norm": True}, False)
        equivalent = chosen["l2"] * (chosen["learning_rate"] / 0.001) ** 2
        assert published / 4 < equivalent < published * 4


def test_rare_values_get_ids_unless_the_file_is_large():
    assert [default_min_count(rows) for rows in (300, 500_000, 500_001)] == [2, 2, 10]
    assert default_min_count(10**7, is_strong=True) == 2


def test_an_unseen_value_maps_to_the_id_that_stands_in_for_it_in_training():
    numbers = np.arange(2000) % 50
    data = encoded({"n": numbers, "word": [f"w{n}" for n in numbers], "label": numbers % 2})
    number_field, word_field = data.encoding.fields
    buckets = data.unseen_ids[0][number_field.first_vocabulary_id :]
    assert len(buckets) == 50
    assert set(buckets) == set(range(FIRST_VALUE_ID, number_field.first_placeholder_id))
    assert data.unseen_ids[1].tolist() == [0, 1, 2] + [OOV_ID] * (word_field.size - 3)


def test_each_step_hides_a_few_values_of_one_field_and_keeps_empty_slots():
    unseen = UnseenValues([torch.zeros(n, dtype=torch.int32) for n in (33, 5, 33)])
    ids = torch.arange(1, 33, dtype=torch.int32)[:, None].repeat(1, 4)
    ids[:, 1], ids[:, 3] = 4, -1
    hidden = torch.stack([unseen.hide(ids, [1, 1, 2], step) != ids for step in range(32)])
    assert hidden.sum((1, 2)).tolist() == [2] * 32
    assert hidden.sum(0).tolist() == [[1, 0, 1, 0]] * 32


def test_new_users_get_the_scores_of_an_average_user():
    """Every user has many rows, and a taste for half of the items, so none trains the unseen id."""
    rng = np.random.default_rng(0)
    user, item = rng.integers(40, size=4000), rng.integers(2, size=4000)
    rows = {"user": [f"u{n}" for n in user], "item": item, "label": (user + item) % 2}
    model = train("pnn", rows, epochs=8).model
    assert model.predict({"user": ["u0"] * 2, "item": [0, 1]}) == pytest.approx([0, 1], abs=0.1)
    assert model.predict({"user": ["new"] * 2, "item": [0, 1]}) == pytest.approx(0.5, abs=0.2)


def test_a_warm_start_keeps_what_was_learned_about_absent_users(tmp_path):
    rows = planted(4000, users=20, pairs=2.5)
    first = train("pnn", rows, out=tmp_path, epochs=8).model
    is_new = np.isin(rows["user"], ["u0", "u2"])
    new, old = ({k: x[mask] for k, x in rows.items()} for mask in (is_new, ~is_new))
    second = train("pnn", new, start=tmp_path).model
    before, after = (model.evaluate(old)["test"]["logloss"] for model in (first, second))
    assert after != before
    assert after < before + 0.02 < 0.45


def test_automatic_values_are_stored_and_a_warm_start_keeps_the_shape(tmp_path):
    first = train("pnn", planted(600), out=tmp_path, epochs=1)
    assert load(tmp_path).settings == first.model.settings
    assert first.model.settings.linear
    with mock.patch.object(defaults, "SMALL_ROWS", 0):  # as if the new file were large
        assert train("pnn", planted(600), start=tmp_path, epochs=1).model.settings.linear
    with pytest.raises(ModelError, match="has linear=True, not False"):
        train("pnn", planted(600), start=tmp_path, linear=False)


def test_deferred_steps_change_no_bit_and_resume(tmp_path):
    """The table is large beside the batch, so the trainer defers the steps of untouched rows."""
    rows = planted(2500, users=900, items=900)
    options = {"data": rows, "batch_size": 32, "epochs": 2, "resume": True, "linear_start": False}
    with mock.patch("fastrec.train.tabular.tables.DeferredSteps"):
        train("pnn", **options, out=tmp_path / "at once")
    with mock.patch.object(Backlog, "step", autospec=True, side_effect=Backlog.step) as step:
        with pytest.raises(Stopped):
            train("pnn", **options, out=tmp_path / "deferred", watcher=CtrlC(70))
        train("pnn", **options, out=tmp_path / "deferred")
    assert step.called
    assert_same(tmp_path / "deferred", tmp_path / "at once")


def test_batch_norm_takes_a_last_batch_of_one_row():
    result = train("pnn", planted(100), batch_size=71, epochs=1, linear_start=False)
    assert result.report["rows"]["training"] == 72
    assert result.model.settings.batch_norm
    assert np.isfinite(result.model.predict(planted(5))).all()


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"data": uneven_rows()}, "uneven lengths"), ({"data": planted(50), "batch_size": 8}, "16")],
)
def test_batch_norm_is_off_where_its_statistics_would_mislead(options, cause):
    assert not train("pnn", **options, epochs=1).model.settings.batch_norm
    with pytest.raises(SettingError, match=f"batch_norm=True does not work with .*{cause}"):
        train("pnn", **options, batch_norm=True)


def test_ratings_that_are_mostly_linear_still_get_their_interactions():
    rng = np.random.default_rng(0)
    a, b, c = rng.integers(8, size=(3, 1000))
    rating = 10 * a + 6 * ((b + c) % 2) + rng.normal(0, 0.3, 1000)
    report = train("fm", {"a": a, "b": b, "c": c, "rating": rating}).report
    assert report["test"]["mse"] < report["baseline"]["mse"] / 10


def test_a_given_linear_penalty_is_not_overruled_by_the_baselines():
    usual, strong = (train("lr", planted(600), linear_l2=x).report["test"] for x in (None, 1))
    assert strong["logloss"] > usual["logloss"] + 0.05

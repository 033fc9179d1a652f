"""Resuming after a stop or a kill, and warm starts on new data."""

import contextlib
import multiprocessing
import random
import time
from unittest import mock

import numpy as np
import pytest
import torch

from fastrec.train import ModelError, Watcher, load, train
from fastrec.train.checkpoint.checkpointer import Stopped
from tests.data.datasets import columns, labelled, save, shop
from tests.train.runs import (
    TABULAR_MODELS,
    CtrlC,
    assert_same,
    review_columns,
    small,
    without_baseline,
    without_learning_curve,
)


@pytest.mark.parametrize("kind", [*TABULAR_MODELS, "deepconn"])
def test_a_run_that_is_stopped_again_and_again_ends_as_an_unbroken_one(tmp_path, kind):
    options, stops = small(kind) | {"resume": True}, 0
    with mock.patch("fastrec.data.rows.MAX_BUFFER_ROWS", 200), without_learning_curve():
        whole = train(kind, **options, out=tmp_path / "whole")
        result = None
        while not result:
            with contextlib.suppress(Stopped):
                result = train(kind, **options, out=tmp_path / "broken", watcher=CtrlC(3))
            assert load(tmp_path / "broken")
            stops += 1
    assert stops > 3
    assert_same(tmp_path / "broken", tmp_path / "whole")
    assert result.report["test"] == whole.report["test"]


def test_resuming_takes_more_epochs_but_no_other_change(tmp_path):
    options = small("pnn") | {"out": tmp_path / "m", "resume": True}
    train("pnn", **options | {"epochs": 1, "seed": 5})
    with pytest.raises(ModelError, match="has batch_size=64, not 32"):
        train("pnn", **options | {"batch_size": 32})
    with pytest.raises(ModelError, match="had other data"):
        train("pnn", **options | {"data": columns(shop(seed=1))})
    with pytest.raises(ModelError, match="is pnn, not fm"):
        train("fm", **options)
    train("pnn", options["data"], out=tmp_path / "m", resume=True, epochs=3)
    train("pnn", **small("pnn"), seed=5, out=tmp_path / "whole")
    assert_same(tmp_path / "m", tmp_path / "whole")


@without_baseline()
def test_columns_that_give_no_field_do_not_prevent_resuming(tmp_path):
    rows = [{"": index, "empty": None} | row for index, row in enumerate(shop())]
    options = {"data": save(tmp_path / "a.csv", rows), "ignore": "size", "out": tmp_path / "m"}
    with without_learning_curve():
        train("fm", **options, epochs=1)
        assert len(train("fm", **options, epochs=2, resume=True).report["history"]) == 2


def victim(out, started):
    """Saves after every step, so that most kills land while a checkpoint is written."""
    torch.set_num_threads(1)
    options = small("pnn") | {"epochs": 40, "patience": 40, "out": out, "resume": True}
    with without_learning_curve():
        train(
            "pnn", **options, save_every=0 if started else 1e9, watcher=started and Started(started)
        )


class Started(Watcher):
    def __init__(self, pipe):
        self.pipe = pipe

    def step(self, *_):
        self.pipe.send(1)


@pytest.mark.parametrize("kills", [4, pytest.param(50, marks=pytest.mark.slow)])
def test_kills_at_random_moments_lose_nothing(tmp_path, kills):
    context, draw, torn = multiprocessing.get_context("forkserver"), random.Random(0), 0
    context.set_forkserver_preload(
        ["fastrec.train", "fastrec.data.tabular.prepare", "torch._dynamo"]
    )
    out = tmp_path / "m"

    def start(*arguments):
        process = context.Process(target=victim, args=arguments)
        process.start()
        return process

    for _ in range(kills):
        receiver, sender = context.Pipe(False)
        process = start(out, sender)
        assert receiver.poll(60)
        time.sleep(draw.uniform(0, 0.04))
        process.kill()
        process.join()
        assert process.exitcode == -9
        assert np.isfinite(load(out).predict(columns(shop(20)))).all()
        torn += len(list(out.glob("fastrec-save-*"))) > 1
    assert torn >= kills // 10
    for path in (out, tmp_path / "whole"):
        start(path, None).join()
    assert_same(out, tmp_path / "whole")
    assert len(list(out.glob("fastrec-save-*"))) == 1


NEW_USERS = ("007", "newcomer", "another", "7")


@pytest.mark.parametrize("kind", TABULAR_MODELS)
def test_new_categories_are_added_and_old_ones_kept(tmp_path, kind):
    old, new, test = (
        columns(x) for x in (shop(2000), shop(2000, 1, NEW_USERS), shop(500, 2, NEW_USERS[1:3] * 2))
    )
    test["label"] = [int(user == "newcomer") for user in test["user"]]
    first = train(kind, old, out=tmp_path / "a", batch_size=32, epochs=3).model
    still = train(kind, new, start=tmp_path / "a", learning_rate=0, epochs=1).model
    for rows in (old, test):
        assert still.predict(rows) == pytest.approx(first.predict(rows), abs=1e-6)
    train(kind, new, start=tmp_path / "a", out=tmp_path / "b", epochs=3)
    second = load(tmp_path / "b")
    assert second.encoding.sizes == np.add(first.encoding.sizes, [0, 0, 0, 2]).tolist()
    assert first.evaluate(test)["test"]["auc"] < 0.6 < 0.9 < second.evaluate(test)["test"]["auc"]
    before, after = (m.module.embedding.weight for m in (first, second))
    assert torch.equal(after[: len(before)][-4], before[-4])  # the user 12000
    with pytest.raises(ModelError, match="new data cannot change that"):
        train(kind, new, start=tmp_path / "a", dim=3)


def test_a_warm_start_with_pooled_columns_changes_no_score(tmp_path):
    """Columns that are mostly empty share one field of the module."""
    rare = {
        f"c{n}": ["x" if row % 25 == n % 25 else None for row in range(500)] for n in range(101)
    }
    rows = labelled(word=["a", "b"] * 250, **rare)
    first = train("deepfm", rows, out=tmp_path / "a", epochs=1).model
    assert len(first.encoding.sizes) < len(first.encoding.fields)
    new = rows | {"c3": ["y"] * 500}
    grown = train("deepfm", new, start=tmp_path / "a", learning_rate=0, epochs=1).model
    assert sum(grown.encoding.sizes) > sum(first.encoding.sizes)
    assert grown.predict(new) == pytest.approx(first.predict(new), abs=1e-6)


def test_a_rare_value_gets_its_id_once_it_has_come_often_enough(tmp_path):
    rows = {"label": [0, 1] * 10, "word": ["common"] * 14 + ["rare"] * 6}
    options = {"out": tmp_path / "m", "test_share": 0, "validation_share": 0}
    assert train("fm", rows, **options, min_count=10).model.encoding.sizes == [4]
    assert train(
        "fm", rows, **options, start=tmp_path / "m", overwrite=True
    ).model.encoding.sizes == [5]


@pytest.mark.parametrize("variant", ["full", "item", "tfidf"])
def test_new_users_items_reviews_and_words_are_added(tmp_path, variant):
    first = train("deepconn", **small("deepconn"), variant=variant, out=tmp_path / "a").model
    new = {
        "user": ["fan", "critic", "user1"] * 30,
        "item": [f"novelty{n // 3}" for n in range(90)],
        "rating": [5, 1, 3] * 30,
        "text": [f"{['splendid', 'dreadful', 'fine'][n % 3]} word{n}" for n in range(90)],
    }
    train("deepconn", new, start=tmp_path / "a", out=tmp_path / "b")
    old, second = first.library, load(tmp_path / "b")
    grown = second.library
    assert len(grown.reviews) == len(old.reviews) + 90
    for before, after, added in [
        (old.users, grown.users, "fan"),
        (old.items, grown.items, "novelty29"),
        (old.vocabulary.ids, grown.vocabulary.ids, "splendid"),
    ]:
        assert before.items() < after.items()
        assert added in after
    pairs = {"user": ["fan", "critic"], "item": ["item1"] * 2}
    assert np.ptp(first.predict(pairs)) == 0
    assert np.diff(second.predict(pairs)) < -2
    assert not [item for item, _ in second.recommend("fan", 99) if "novelty" in item]


@pytest.mark.parametrize("kind", ["deepfm", "deepconn"])
def test_a_warm_start_in_place_can_be_resumed(tmp_path, kind):
    train(kind, **small(kind), out=tmp_path / "m")
    new = review_columns(seed=1) if kind == "deepconn" else columns(shop(600, 1, NEW_USERS))
    train(kind, new, start=tmp_path / "m", out=tmp_path / "whole", epochs=2)
    options = {"start": tmp_path / "m", "out": tmp_path / "m", "overwrite": True, "resume": True}
    with pytest.raises(Stopped):
        train(kind, new, **options, epochs=2, watcher=CtrlC(2))
    train(kind, new, **options, epochs=2)
    assert_same(tmp_path / "m", tmp_path / "whole")

"""Scoring changes nothing, and gives each row its own score."""

import dataclasses
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch

from fastrec.data import DataError
from fastrec.train import load, train
from tests.data.datasets import labelled, save
from tests.train.runs import TABULAR_MODELS, Notes, small

LISTS = labelled(a=[["x", "y"], ["y"], []] * 40, b=[["p"], ["p", "q"]] * 60)
REQUESTS = [
    {"a": [["x", "y"]], "b": [["p"]]},
    {"a": [["x"]], "b": [["p", "q"]]},
    {"a": [["x", "y", "x", "z"] * 20], "b": [[]]},
]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    top = tmp_path_factory.mktemp("scoring")
    train("pnn", LISTS, epochs=1, out=top / "pnn")
    train("deepconn", **small("deepconn") | {"epochs": 1}, out=top / "deepconn")
    return top


def test_threads_can_share_a_model(folders):
    model = load(folders / "pnn")
    wanted = [model.predict(request) for request in REQUESTS]
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            found = list(pool.map(model.predict, REQUESTS * 60))
    finally:
        sys.setswitchinterval(usual)
    assert np.array_equal(found, wanted * 60)


@pytest.mark.parametrize("kind", ["pnn", "deepconn"])
def test_loading_and_scoring_change_no_state(folders, kind):
    generator = torch.get_rng_state()
    model = load(folders / kind)
    module, described = model.module, repr(model.module)
    rows = REQUESTS[2] | {"label": [1]} if kind == "pnn" else small(kind)["data"]
    scores = model.predict(rows)
    module.train()  # as its owner does who goes on to train it
    assert np.array_equal(model.predict(rows), scores)
    model.evaluate(rows)
    if kind == "deepconn":
        model.recommend("user1")
    assert model.module is module
    assert repr(module) == described
    assert all(part.training for part in module.modules())
    assert torch.equal(torch.get_rng_state(), generator)
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.module = None


@pytest.mark.parametrize("kind", ["deepfm", "deepconn"])
def test_training_leaves_the_generator_as_it_was(kind):
    before = torch.get_rng_state()
    train(kind, **small(kind) | {"epochs": 1})
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("kind", TABULAR_MODELS)
def test_the_module_alone_computes_the_model(tmp_path, kind):
    train(kind, LISTS, epochs=2, out=tmp_path / "m")
    model = load(tmp_path / "m")
    model.predict(REQUESTS[2])
    ids = torch.tensor([[3, 4, 3, -1], [3, -1, 3, 4]])
    rows = {"a": [["x", "y"], ["x"]], "b": [["p"], ["p", "q"]]}
    assert torch.equal(model.encode(rows), ids)
    assert model.module(ids).sigmoid().tolist() == pytest.approx(model.predict(rows))
    with pytest.raises(DataError, match="longer than any in training"):
        model.encode(REQUESTS[2])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "a,b\nx,p\n,\n\ny,q\n\n"),
        ("a.csv", 'a;b;c\r\nx;p;1\r\n"";;\r\ny;q;2'),
        ("a.tsv", "a\tb\nx\tp\n\t\ny\tq\n"),
        ("a.jsonl", '{"a": "x", "b": "p"}\n{}\n\n{"a": "y", "b": "q"}\n'),
    ],
)
def test_an_empty_row_gets_its_score(folders, tmp_path, name, content):
    model = load(folders / "pnn")
    expected = model.predict({"a": ["x", None, "y"], "b": ["p", None, "q"]})
    assert model.predict(save(tmp_path / name, content)).tolist() == expected.tolist()


def test_an_empty_line_is_a_row_where_a_row_can_be_empty(folders, tmp_path):
    model = train("fm", labelled(word=["a", "b"] * 50), epochs=1).model
    expected = model.predict({"word": ["a", None, "b"]}).tolist()
    assert model.predict(save(tmp_path / "a.csv", "word\na\n\nb\n")).tolist() == expected
    model = train("fm", save(tmp_path / "a.svm", "1 1:1 5:1\n0 2:1 6:1\n" * 50), epochs=1).model
    expected = model.predict(save(tmp_path / "a.svm", "1 1:1\n0\n0 2:1\n")).tolist()
    assert model.predict(save(tmp_path / "a.svm", "1:1\n\n# note\n2:1\n")).tolist() == expected
    pairs = save(tmp_path / "a.csv", "user,item\nuser1,item1\n,\nuser2,item1\n")
    expected = {"user": ["user1", "?", "user2"], "item": ["item1", "?", "item1"]}
    model = load(folders / "deepconn")
    assert model.predict(pairs).tolist() == model.predict(expected).tolist()


@pytest.mark.parametrize("kind", ["pnn", "deepconn"])
def test_no_rows_give_no_scores(folders, tmp_path, kind):
    model, names = load(folders / kind), ["a", "b", "user", "item"]
    files = [save(tmp_path / str(n), x) for n, x in enumerate(["", ",".join(names) + "\n", "[]"])]
    for data in (*files, [], pd.DataFrame(columns=names)):
        assert model.predict(data).shape == (0,)
    if kind == "pnn":
        assert model.encode([]).shape == (0, 4)


def test_predict_knows_the_users_and_items_that_recommend_knows(folders):
    model = load(folders / "deepconn", watcher=(notes := Notes()))
    before = model.predict({"user": ["user1"], "item": ["item1"]})
    model.recommender.add_users({"Zoe\u0308": "tone12 likes1 word3"})
    model.recommender.add_items({"novelty": "verdict12 about1"})
    for user in ("Zo\u00eb", "Zoe\u0308"):
        items, ratings = zip(*model.recommend(user, 99), strict=True)
        assert "novelty" in items
        found = model.predict({"user": [user] * len(items), "item": list(items)})
        assert found == pytest.approx(ratings, rel=1e-5)
    found = model.predict({"user": ["user1", "user1"], "item": ["item1", "novelty"]})
    assert found[0] == pytest.approx(before[0])
    assert found[1] == pytest.approx(dict(model.recommend("user1", 99))["novelty"])
    assert not notes.said

"""Held-out rows that repeat training rows are reported, and warm starts check their data."""

import numpy as np
import pandas as pd
import pytest

from fastrec.data import DataError
from fastrec.train import ModelError, load, train
from tests.data.datasets import labelled, save
from tests.train.runs import SMALL_DEEPCONN, assert_same, review_columns


def coin_flips(count, seed):
    draw = np.random.default_rng(seed)
    columns = {name: draw.integers(100, size=count) for name in "abcd"}
    note = [f"a text of many words, number {n}" for n in draw.integers(3, size=count)]
    return pd.DataFrame(columns | {"note": note, "label": draw.integers(2, size=count)})


@pytest.mark.parametrize("part", ["test", "validation"])
def test_rows_that_repeat_a_training_row_are_counted_and_scored_apart(tmp_path, part):
    rows, fresh = coin_flips(1000, 0), coin_flips(600, 1)
    held_out = pd.concat([rows[:400], fresh]).astype({"a": float}).to_csv(index=False)
    options = {part: save(tmp_path / "a.csv", held_out), "test_share": 0}
    result = train(
        "deepfm", rows, **options, validation_share=0, epochs=6, batch_size=32, min_count=2
    )
    report = result.report
    assert (report["repeats"]["share"], report["repeats"]["new_rows"]) == (0.4, 600)
    assert report["repeats"]["test"] == pytest.approx(result.model.evaluate(fresh)["test"])
    assert report["repeats"]["test"]["auc"] < 0.55 < report["test"]["auc"]
    assert any(f"40% of the {part} rows repeat a training row" in x for x in report["notes"])
    assert "repeats" not in train("fm", rows, **{part: fresh}, epochs=1).report


def test_the_same_features_with_another_label_are_no_repeat():
    rows = coin_flips(200, 0)
    test = pd.concat([rows[:10], rows[10:40].assign(label=1 - rows["label"]), coin_flips(60, 1)])
    repeats = train("fm", rows, test=test, epochs=1).report["repeats"]
    assert (repeats["share"], repeats["new_rows"]) == (0.1, 60)


@pytest.mark.parametrize(
    ("old", "new"), [(["a", "b"], "new"), ([1, 2], 3), ([["a"], ["b"]], ["c"])]
)
def test_a_value_that_comes_once_a_file_gets_its_id_in_time(tmp_path, old, new):
    options = {"out": tmp_path / "m", "learning_rate": 0, "epochs": 1}
    model = train("fm", labelled(user=old * 50), min_count=3, **options).model
    sizes, score = model.encoding.sizes, model.predict({"user": [new]})
    for day in range(1, 4):
        rows = {"user": [*old, new], "label": [0, 1, 1]}
        model = train("fm", rows, start=tmp_path / "m", overwrite=True, **options).model
        assert model.encoding.sizes[0] == sizes[0] + (day == 3)
    if isinstance(new, int):  # its new id starts as its bucket
        assert model.predict({"user": [new]}) == pytest.approx(score)


@pytest.mark.parametrize("wrap", [str, lambda item: [item]], ids=["values", "lists"])
def test_a_column_without_frequent_values_is_used_once_it_has_some(tmp_path, wrap):
    first = labelled(item=[wrap(f"i{n}") for n in range(200)], word=["a"] * 200)
    options = {"out": tmp_path / "m", "batch_size": 16}
    assert train("fm", first, **options).report["columns"]["item"].startswith("ignored")
    options |= {"start": tmp_path / "m", "overwrite": True}
    train("fm", labelled(word=["a"] * 100), **options, epochs=1)
    later = labelled(item=[wrap("i1"), wrap("i2")] * 100, word=["a"] * 200)
    assert train("fm", later, **options, epochs=3).model.evaluate(later)["test"]["auc"] == 1


def test_activating_a_dormant_column_alone_changes_no_score(tmp_path):
    first = labelled(item=[f"i{n}" for n in range(200)], word=["a", "b"] * 100)
    model = train("deepfm", first, epochs=2, out=tmp_path / "m").model
    later = labelled(item=["new"] * 100, word=["a"] * 100)
    grown = train("deepfm", later, start=tmp_path / "m", learning_rate=0, epochs=1).model
    rows = {"item": ["new", "never", None], "word": ["a"] * 3}
    assert grown.encoding.sizes != model.encoding.sizes
    assert grown.predict(rows) == pytest.approx(model.predict(rows), abs=1e-6)


def test_a_vector_in_another_order_is_no_repeat():
    rows, test = (labelled(v=[vector] * 100) for vector in ([0.5, 0.25], [0.25, 0.5]))
    assert "repeats" not in train("fm", rows, test=test, epochs=1).report


def test_a_warm_start_refuses_what_a_new_run_does_unless_it_has_few_rows(tmp_path):
    for name in ("m", "copy"):
        train("fm", labelled(user=["a", "b"] * 50), epochs=1, out=tmp_path / name)
    options = {"start": tmp_path / "m", "out": tmp_path / "m", "overwrite": True}
    with pytest.raises(DataError, match="all of its 500 rows are clicks"):
        train("fm", {"user": ["a"] * 500, "label": [1] * 500}, **options)
    with pytest.raises(DataError, match="no column to learn from"):
        train("fm", labelled(user=[None] * 500), **options)
    assert_same(tmp_path / "m", tmp_path / "copy")
    before = load(tmp_path / "m").predict({"user": ["a"]})
    after = train("fm", {"user": ["a"] * 5, "label": [1] * 5}, **options).model
    assert before < after.predict({"user": ["a"]}) < before + 0.05


def test_reviews_with_other_times_are_other_data(tmp_path):
    rows = review_columns() | {"day": list(range(400))}
    options = SMALL_DEEPCONN | {"time": "day", "out": tmp_path / "m", "resume": True}
    train("deepconn", rows, **options, epochs=1)
    with pytest.raises(ModelError, match="had other data"):
        train("deepconn", rows | {"day": rows["day"][::-1]}, **options, epochs=2)

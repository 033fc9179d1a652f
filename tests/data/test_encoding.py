"""Column types, vocabularies, splits and the shuffle buffer."""

import datetime
from unittest import mock

import numpy as np
import pytest
import torch

from fastrec.data import DataError
from fastrec.data.rows import iter_buffers
from fastrec.data.storage.padded import PaddedFileRows
from fastrec.data.tabular.fields import FIRST_VALUE_ID, MISSING_ID, OOV_ID, RARE_ID
from tests.data.datasets import columns, contents, encoded, ids, labelled, loaded, save, shop


def column_types(data):
    return {name: how.split(",")[0].split(" (")[0] for name, how in data.columns.items()}


def test_each_column_type_is_inferred_from_its_values():
    integers = np.random.default_rng(0).integers
    frame = labelled(
        age=integers(18, 60, 2000),
        views=integers(10**6, size=2000),
        user_id=integers(10**6, size=2000),
        postal=[f"{x:05}" for x in integers(50, size=2000)],
        share=integers(100, size=2000) / 100,
        weight=["NA", *(f"{x},5" for x in integers(9, size=1999))],
        address=[f"10.0.{x}.1" for x in integers(9, size=2000)],
        nothing=[None] * 2000,
    )
    found = column_types(encoded(frame))
    assert [name for name in frame if found[name] == "numeric"] == [
        "views",
        "user_id",
        "share",
        "weight",
    ]
    assert (found["label"], found["nothing"]) == (
        "the label: clicks",
        "ignored: it had no values when the model was made",
    )
    options = {"numeric": "AGE,user_id", "categorical": ["share"], "ignore": ["views", "postal"]}
    found = column_types(encoded(frame, **options))
    assert [found[name] for name in ("age", "user_id", "share", "views")] == [
        "numeric",
        "numeric",
        "categorical",
        "ignored",
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "sold"}, "no column 'sold' for label=. Its columns are: label, user"),
        ({"ignore": "usr"}, "no column 'usr' for ignore="),
        ({"numeric": "label"}, "cannot be both label and numeric"),
        ({"numeric": "user"}, r"row \d+ has 'Zoë, M.' as its user"),
        ({"ignore": "user,size,price,member"}, "no column to learn from"),
        ({"time": "user"}, "expected a number, or a date"),
        ({"time": "label", "test_share": 0.9}, "too many rows have the same time"),
        ({"time": "price", "split": "random"}, "time= is for split='time'"),
    ],
)
def test_wrong_options_are_explained(options, message):
    with pytest.raises(DataError, match=message):
        encoded(columns(shop()), **options)


def test_other_labels_are_ratings():
    data = encoded({"rating": [1, 2, 4.5, 5] * 20, "user": ["a"] * 80})
    assert data.encoding.label.task == "ratings"
    assert set(loaded(data.train).targets.tolist()) == {1, 2, 4.5, 5}


def test_rare_out_of_vocabulary_and_missing_values_have_ids_of_their_own():
    seen = ["007"] * 10 + ["7"] * 10 + ["seldom"] * 9 + ["once"]
    test = labelled(word=["007", "7", "seldom", "once", "never", "", None, 7.0] * 20)
    data = encoded(labelled(word=seen), test, validation_share=0, min_count=10)
    expected = [
        FIRST_VALUE_ID,
        FIRST_VALUE_ID + 1,
        RARE_ID,
        OOV_ID,
        OOV_ID,
        MISSING_ID,
        MISSING_ID,
        FIRST_VALUE_ID + 1,
    ]
    assert ids(data.test)[:8, 0].tolist() == expected


def test_held_out_rows_affect_neither_vocabulary_nor_buckets():
    frame = labelled(word=["early"] * 360 + ["late"] * 140, x=np.arange(500) + 0.5)
    data = encoded(frame, split="time")
    assert data.sizes[0] == FIRST_VALUE_ID + 1
    assert max(data.encoding.fields[1].edges) < 360
    for rows in (data.validation, data.test):
        assert (ids(rows) == [OOV_ID, data.sizes[1] - 1]).all()


def test_counts_are_summed_over_blocks():
    frame = labelled(word=np.random.default_rng(0).zipf(1.3, 5000).astype(str), x=np.ones(5000))
    whole = contents(encoded(frame, categorical="word"))
    with (
        mock.patch("fastrec.data.io.cells.BLOCK_ROWS", 99),
        mock.patch("fastrec.data.tabular.vocabulary.counts.MIN_PENDING_KEYS", 40),
    ):
        assert contents(encoded(frame, categorical="word")) == whole


@pytest.mark.parametrize("spell", [int, datetime.datetime.fromtimestamp, "2024-01-01T{0}Z"])
def test_a_split_by_time_tests_on_the_latest_rows(spell):
    order = np.random.default_rng(0).permutation(500)
    if isinstance(spell, str):
        times = [spell.format(f"{x // 60:02}:{x % 60:02}") for x in order]
    else:
        times = [spell(10**9 + x) for x in order.tolist()]
    data = encoded({"rating": order, "when": times, "word": ["a"] * 500}, time="When")
    found = [sorted(loaded(x).targets.tolist()) for x in (data.train, data.validation, data.test)]
    assert found == [list(range(360)), list(range(360, 400)), list(range(400, 500))]
    assert data.columns["when"] == "the time to split by"


def test_a_random_split_and_given_files():
    frame = {"rating": np.arange(1000), "word": ["a"] * 1000}
    data = encoded(frame)
    found = [loaded(x).targets for x in (data.train, data.validation, data.test)]
    assert list(map(len, found)) == [720, 80, 200]
    assert torch.cat(found).sort().values.tolist() == list(range(1000))
    assert abs(found[2].mean() - 500) < 60
    data = encoded(frame, frame, frame)
    assert [len(x) for x in (data.train, data.validation, data.test)] == [1000] * 3


def test_avazu_hours_become_cycles(tmp_path):
    names = ["id", "click", "hour", "banner_pos", "site_id", "app_id", "device_id", "device_ip"]
    cells = [[10**19 + n, n % 2, f"1410{21 + n // 24}{n % 24:02}", 0, *"abcd"] for n in range(240)]
    data = encoded(save(tmp_path / "train", [dict(zip(names, x, strict=True)) for x in cells]))
    assert (data.columns["id"], data.columns["hour"]) == ("ignored", "hour of day and day of week")
    hours, days = ids(data.test)[:, 4:6].T - FIRST_VALUE_ID
    assert hours.tolist() == list(range(24)) * 2
    assert (days[24] - days[0]) % 7 == 1


@pytest.mark.parametrize("count", [1, 127, 128, 20_000])
def test_an_epoch_takes_every_row_once_and_can_start_anywhere(count):
    rows = PaddedFileRows(2, weighted=False)
    rows.append([np.arange(2 * count, dtype=np.int32).reshape(-1, 2)], np.arange(count, dtype="f"))

    def order(seed, start=0):
        with mock.patch("fastrec.data.rows.MAX_BUFFER_ROWS", 4000):
            buffers = list(iter_buffers(rows, 300, seed, start))
        assert all(torch.equal(x.inputs[0][:, 0], 2 * x.targets.int()) for x in buffers)
        return [target for buffer in buffers for target in buffer.targets.tolist()]

    assert sorted(order([0, 1])) == order(None) == list(range(count))
    assert order([0, 1], 4500) == order([0, 1])[4500:]
    if count > 4000:
        assert order([0, 1]) != order([0, 2])
        means = np.array(order([0, 1])[:19_500]).reshape(-1, 300).mean(1) / count
        assert np.abs(means - 0.5).max() < 0.2  # though the file is sorted

"""A column's values and declared type decide its type, and its name never does."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fastrec.data import DataError
from fastrec.data.tabular.fields import FIRST_VALUE_ID, MISSING_ID
from fastrec.train import train
from tests.data.datasets import contents, encoded, ids, labelled, save

RNG = np.random.default_rng(0)
PRICES = RNG.uniform(1, 99, 1000).round(2)


def fields(data):
    return [(field.column, field.kind) for field in data.encoding.fields]


@pytest.mark.parametrize("values", [PRICES, RNG.integers(30, size=1000), np.arange(1000)])
@pytest.mark.parametrize("name", ["item_price", "user_ctr", "amount_paid", "zip", "itemId", "hour"])
def test_a_name_never_changes_the_result(name, values):
    assert contents(encoded(labelled(**{name: values}))) == contents(encoded(labelled(x=values)))


@pytest.mark.parametrize(
    "make",
    [
        lambda products: products,
        lambda products: products.astype(str),
        lambda products: pd.Categorical(products),
        lambda products: products + 0.25,
    ],
    ids=["numbers", "digits", "Categorical", "codes with a point"],
)
def test_ids_are_learned_under_the_defaults(make):
    rng = np.random.default_rng(1)
    products = rng.integers(300, size=3000)
    ratings = rng.integers(1, 6, 300)[products]
    report = train("pnn", {"product": make(products), "rating": ratings}).report
    assert report["test"]["mse"] < 0.05 * ratings.var()


def test_a_frequent_whole_number_has_an_id_and_any_other_its_bucket():
    counts = [7] * 200 + list(range(100, 500))
    test = labelled(x=[7, 8, 100, 101, 10**6, None] * 10)
    data = encoded(labelled(x=counts), test, validation_share=0)
    (field,) = data.encoding.fields
    frequent, near, low, same, high, missing = ids(data.test)[:6, 0]
    assert (frequent, missing, high) == (
        field.first_vocabulary_id,
        MISSING_ID,
        field.first_vocabulary_id - 1,
    )
    assert FIRST_VALUE_ID == near < low == same < high


def test_counts_with_ids_of_their_own_keep_their_trend():
    rng = np.random.default_rng(0)
    counts = rng.integers(300, size=4000)
    trend = encoded({"x": counts, "label": rng.logistic(size=4000) < counts / 100 - 1.5})
    assert fields(trend) == [("x", "discrete"), ("x", "numeric")]
    effects = encoded({"x": counts, "rating": rng.normal(size=300)[counts]})
    assert fields(effects) == [("x", "discrete")]


def test_a_declared_type_is_obeyed():
    digits = RNG.integers(20, size=1000)
    frame = pd.DataFrame(
        labelled(
            category=pd.Categorical(digits / 2),
            digits=digits.astype(str),
            number=digits,
            price=PRICES.astype(str),  # as read_csv(dtype=str) leaves it
        )
    )
    expected = ["categorical", "categorical", "discrete", "numeric"]
    for data in (frame, pa.table(frame)):
        assert [kind for _, kind in fields(encoded(data))] == expected


def test_counts_declared_as_strings_are_still_numbers(tmp_path):
    counts = RNG.integers(10**6, size=1000)
    rows = {"views": counts, "label": counts > 500_000}
    assert contents(encoded(rows | {"views": counts.astype(str)})) == contents(encoded(rows))
    quoted = "".join(f'{{"label": {n % 2}, "views": "{x}"}}\n' for n, x in enumerate(counts))
    assert contents(encoded(save(tmp_path / "a", quoted))) == contents(
        encoded(labelled(views=counts))
    )


def test_recbole_headers_declare_their_types(tmp_path):
    lines = [f"{n % 7}\t{n % 3} {3 + n % 4}\t{n % 5 + 1}\t{n}.5" for n in range(200)]
    header = "user_id:token\tclass:token_seq\trating:float\tage:float"
    data = encoded(save(tmp_path / "a.inter", "\n".join([header, *lines])))
    assert data.columns["user_id:token"] == "categorical, 7 values"
    assert data.columns["class:token_seq"] == "lists of categories, 7 values"
    assert data.columns["rating:float"].startswith("the label: ratings")


@pytest.mark.parametrize("numbers", [PRICES, np.arange(1000) * 7], ids=["fractions", "counts"])
@pytest.mark.parametrize("share", [0.02, 0.2, 0.7])
def test_a_placeholder_among_numbers_is_a_missing_value(tmp_path, numbers, share):
    hidden = np.random.default_rng(0).random(1000) < share

    def read(word):
        cells = np.where(hidden, word, numbers.astype(str))
        return encoded(
            save(tmp_path / "a.csv", pd.DataFrame(labelled(x=cells)).to_csv(index=False))
        )

    assert contents(read("unknown")) == contents(read(""))
    assert "empty where it has 'unknown'" in read("Unknown").columns["x"]


@pytest.mark.parametrize("numbers", [PRICES, np.arange(1000) % 50], ids=["fractions", "ids"])
@pytest.mark.parametrize("other", ["", "sold out"])
def test_a_placeholder_beside_another_is_told_apart(tmp_path, numbers, other):
    cells = np.choose(np.arange(1000) % 3, ["free", other, numbers.astype(str)])
    path = save(tmp_path / "a.csv", pd.DataFrame(labelled(x=cells)).to_csv(index=False))
    found = ids(encoded(path, split="time").train)[:, 0]
    free, others, rest = (set(found[start::3]) for start in range(3))
    assert len(free) == len(others) == 1
    assert len(free | others | rest) == 2 + len(rest)


def test_words_among_whole_numbers_are_ids_too(tmp_path):
    users = [*map(str, range(40)), "guest", "admin", "bot", "T8H1N"] * 30
    data = encoded(save(tmp_path / "a.csv", pd.DataFrame(labelled(user=users)).to_csv(index=False)))
    assert data.columns["user"].startswith("categorical, 44 values")


def test_a_stray_cell_does_not_change_the_column_type():
    users = [*range(40)] * 30
    assert encoded(labelled(user=[*users, 1.5, 1])).columns["user"].startswith("categorical, 40")
    with pytest.raises(DataError, match="row 1001 has 'many' as its views"):
        encoded(labelled(views=[*range(1000), "many"]))


def test_codes_durations_and_versions_that_look_like_numbers():
    assert encoded(labelled(zip=[*range(10_000, 10_999), "T8H1N"])).encoding.fields
    durations = [f"{minutes}:30" for minutes in range(26)] * 20
    assert encoded(labelled(length=durations)).columns["length"] == "categorical, 26 values"
    assert (
        encoded(labelled(python=["3.1", "3.10"] * 50)).columns["python"] == "categorical, 2 values"
    )


@pytest.mark.parametrize("per_second", [1, 1000])
def test_unix_times_give_the_hour_if_the_labels_follow_it(per_second):
    seconds = 1_700_000_000 + RNG.integers(10**7, size=1000)
    rows = {"when": seconds * per_second, "label": seconds % 86400 > 40_000}
    assert fields(encoded(rows)) == [("when", "discrete"), ("when", "hour of day")]
    assert fields(encoded(labelled(when=seconds))) == [("when", "discrete")]


def test_each_of_a_few_fractions_has_a_bucket():
    assert encoded(labelled(stars=[n / 2 for n in range(1, 11)] * 30)).sizes == [
        FIRST_VALUE_ID + 10
    ]


def test_an_object_gives_a_column_for_each_member(tmp_path):
    flat = labelled(**{"user.os": ["a", "b"] * 100, "user.home.floor": [1.5, 2.5, None, 4] * 50})
    rows = [
        {"label": label, "user": {"os": os, "home": None if floor is None else {"floor": floor}}}
        for label, os, floor in zip(*flat.values(), strict=True)
    ]
    lines = save(tmp_path / "a.jsonl", "\n".join(map(json.dumps, rows)))
    for data in (lines, rows, pa.Table.from_pylist(rows), pd.DataFrame(rows)):
        assert contents(encoded(data)) == contents(encoded(flat))
    assert fields(encoded(rows, ignore="user.home")) == [("user.os", "categorical")]
    model = train("fm", rows, epochs=1).model
    lacking = model.predict([{"user": {"os": "a"}}])
    assert lacking == pytest.approx(model.predict(rows[2:3]))
    assert len(model.predict([{"user": None}])) == 1
    with pytest.raises(DataError, match=r"lacks the column\(s\) user.home.floor, user.os"):
        model.predict([{"user": "{'os': 'a'}"}])


def test_a_key_may_hold_values_in_one_file_and_objects_in_another(tmp_path):
    files = []
    for name, value in (("a", "x"), ("b", {"k": 1})):
        lines = (json.dumps({"label": n % 2, "o": value}) for n in range(100))
        files.append(save(tmp_path / name, "\n".join(lines)))
    assert [column for column, _ in fields(encoded(files))] == ["o", "o.k"]


def test_times_give_the_hour_and_the_weekday():
    start = np.datetime64("2024-01-01T00:00:00")  # a Monday
    times = start + np.sort(RNG.integers(14 * 86400, size=1000)).astype("timedelta64[s]")
    for column in (times, times.astype(str), pd.Series(times).dt.tz_localize("UTC")):
        data = encoded(labelled(when=column), split="time")
        assert [kind for _, kind in fields(data)] == ["numeric", "hour of day", "day of week"]
        _, hours, days = ids(data.test).T - FIRST_VALUE_ID
        assert hours.tolist() == pd.DatetimeIndex(times[800:]).hour.tolist()
        assert ((days + 3) % 7).tolist() == pd.DatetimeIndex(times[800:]).day_of_week.tolist()


def test_a_spike_gets_a_bucket_and_the_quantiles_ignore_it():
    spend = np.append(np.zeros(9000), PRICES)
    data = encoded(labelled(spend=spend))
    rows_by_bucket = np.bincount(np.searchsorted(data.encoding.fields[0].edges, spend))
    assert rows_by_bucket[0] == 9000
    assert rows_by_bucket[1:] == pytest.approx([250] * 4, rel=0.15)


def test_each_number_of_a_vector_is_a_field():
    vectors = RNG.normal(size=(300, 3))
    scalars = encoded(labelled(a=vectors[:, 0], b=vectors[:, 1], c=vectors[:, 2]))
    for column in (vectors, vectors.tolist(), list(map(str, vectors.tolist()))):
        assert contents(encoded(labelled(v=column))) == contents(scalars)
    with pytest.raises(DataError, match="row 2 has a list of length 2 as its v; expected 3"):
        encoded(labelled(v=vectors), labelled(v=[[0.5, 1, 2], [0.5, 1]]))
    gaps = ["NA", *map(str, vectors[1:].tolist())]
    assert encoded(labelled(v=gaps)).columns["v"] == "vectors of 3 numbers, each in buckets"
    uneven = [vector[: 1 + n % 3] for n, vector in enumerate(vectors.tolist())]
    assert encoded(labelled(v=uneven)).columns["v"] == "lists of numbers, 4 buckets"


def test_a_column_with_nothing_to_learn_from_is_dropped_by_name():
    orders = [f"order-{n}" for n in range(200)]
    rows = labelled(order=orders, word=["a", "b"] * 100)
    result = train("fm", rows, epochs=1)
    assert result.report["columns"]["order"] == "ignored: no value comes 2 times in training"
    assert len(result.model.predict({"word": ["a"]})) == 1
    with pytest.raises(DataError, match=r"no column to learn from\. order: no value comes 2 times"):
        encoded(labelled(order=orders))
    sometimes = encoded(labelled(coupon=[x if n % 2 else None for n, x in enumerate(orders)]))
    assert fields(sometimes) == [("coupon", "categorical")]


LISTS = [["red", "teal"], [], ["blue"], ["pink", "red", "grey"], ["green"]] * 40


@pytest.mark.parametrize(
    "write",
    [
        *(separator.join for separator in ("|", "^", " ", ",", ", ", ";", " | ")),
        lambda tags: "".join(f"{tag}|" for tag in tags),
        str,
        json.dumps,
        lambda tags: str(tuple(tags)),
        lambda tags: str(list(np.array(tags, str))),
        lambda tags: str(np.array(tags, str)),
        lambda tags: f"[{', '.join(tags)}]",
        lambda tags: f"{{{','.join(tags)}}}",
    ],
)
def test_lists_are_split_however_they_are_written(write):
    data = encoded(labelled(tags=list(map(write, LISTS))), multi="tags", split="time")
    assert data.columns["tags"] == "lists of categories, 6 values"
    assert contents(data) == contents(encoded(labelled(tags=LISTS), split="time"))
    assert ids(data.train)[:3].tolist() == [[7, 8, -1], [MISSING_ID, -1, -1], [3, -1, -1]]


@pytest.mark.parametrize(
    ("cell", "separator"), [("a,b;c", ";"), ("a,b/c", "/"), ("a#b", "#"), ("Sci Fi+b", "+")]
)
def test_the_list_separator_can_be_named(cell, separator):
    rows = labelled(tags=[cell] * 100)
    assert "2 values" in encoded(rows, multi="tags", list_separator=separator).columns["tags"]
    if separator != "/":
        with pytest.raises(DataError, match="name their separator with list_separator="):
            encoded(rows, multi="tags")
    with pytest.raises(DataError, match="list_separator= is for columns that multi= names"):
        encoded(rows, list_separator=separator)


def test_the_separator_is_stored_with_the_model():
    rows = labelled(genre=["Film Noir^War", "Drama"] * 50)
    model = train("fm", rows, multi="genre", epochs=1).model
    listed = model.predict({"genre": [["Film Noir"], ["Film Noir", "War"]]})
    assert model.predict({"genre": ["Film Noir", "Film Noir^War"]}).tolist() == listed.tolist()
    mixed = model.predict({"genre": [["Film Noir"], "Film Noir^War"]})
    assert mixed.tolist() == listed.tolist()
    other = model.predict({"genre": ["Film Noir", "Film Noir/War"]}, list_separator="/")
    assert other.tolist() == listed.tolist()

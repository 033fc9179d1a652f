"""Every spelling of one value gives one score, or else is refused as ambiguous."""

import decimal
import unicodedata

import numpy as np
import pandas as pd
import pytest

from fastrec.data import DataError
from fastrec.train import load, train
from tests.data.datasets import contents, encoded, labelled, save
from tests.train.runs import SMALL_DEEPCONN, Notes

RNG = np.random.default_rng(0)
ROW = {
    "user": "101",
    "code": "2500",
    "day": "2024-03-01",
    "seen": "2024-03-01 14:30:00",
    "city": "Zürich",
    "views": "8123",
    "price": "1234.5",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    def some(*values):
        return RNG.choice(np.array(values, object), 600)

    rows = labelled(
        user=some(100, 101, 123456789012345678),
        code=pd.Categorical(some(7, 2500, 123456789012345678).astype(int)),
        day=some("2024-03-01", "2024-01-03", "2024-03-13"),
        seen=np.datetime64("2024-02-20T00:00:00")
        + RNG.integers(20 * 86400, size=600).astype("timedelta64[s]"),
        city=some("Zürich", "Paris", None),
        views=RNG.integers(10**4, size=600),
        price=RNG.uniform(0, 2000, 600).round(2),
    )
    out = tmp_path_factory.mktemp("spelling") / "model"
    train("fm", rows, epochs=1, out=out)
    return out


@pytest.fixture(scope="module")
def score(folder):
    model = load(folder)

    def score(cells, **options):
        return model.predict(save(folder.with_name("new.csv"), [ROW | cells]), **options).item()

    return score


SAME = {
    "user": ["101.0", "101.000000", "101,0", "+101", "1.01E+02", "1.01e2", "101e0", " 101 "],
    "code": ["2500.00", "2,500.00", "2.500,0", "2.5e+03"],
    "day": [
        *("2024-03-01T00:00:00.000Z", "2024-03-01 00:00:00 UTC", "2024-03-01 01:00:00+01:00"),
        *("2024-02-29T19:00-0500", "2024/3/1", "01.03.2024", "1 March 2024", "Mar 1, 2024"),
        *("01-Mar-24", "2024-03-01 00:00:00.000000000", "2024-03-01 12:00:00 AM"),
    ],
    "seen": ["2024-03-01T14:30Z", "2024-03-01 2:30 PM", "2024-03-02 00:00:00+09:30"],
    "city": [unicodedata.normalize("NFD", "Zürich")],
    "views": ["8123.0", "8,123.00", "8.123,00", "8 123", "8\xa0123", "8'123", "8.123e3"],
    "price": ["1234,5", "1,234.50", "1.234,5", "1.2345E+03"],
}


@pytest.mark.parametrize(("name", "text"), [(name, x) for name in SAME for x in SAME[name]])
def test_every_spelling_gives_the_same_score(score, name, text):
    assert score({name: text}) == score({}) != score({name: ""})


@pytest.mark.parametrize("name", ROW)
def test_every_spelling_of_a_missing_value(score, name):
    words = ["NA", "NaN", "nan", "null", "NULL", "None", "\\N", "#N/A", "<NA>", "NaT", "n/a"]
    assert {score({name: word}) for word in words} == {score({name: ""})}


@pytest.mark.parametrize(
    ("name", "text", "option"),
    [
        ("day", "3/1/2024", {"date_order": "mdy"}),
        ("day", "01/03/2024", {"date_order": "dmy"}),
        ("day", "24/03/01", {"date_order": "ymd"}),
        ("seen", "3/1/24 14:30", {"date_order": "mdy"}),
        ("views", "8.123", {"decimal": ","}),
        ("views", "8,123", {"decimal": "."}),
        ("user", "101.000", {"decimal": "."}),
        ("code", "2.500", {"decimal": ","}),
    ],
)
def test_what_is_ambiguous_is_refused_and_an_option_settles_it(score, name, text, option):
    with pytest.raises(DataError, match=f"line 2 has '{text}' as its {name}; .*{min(option)}="):
        score({name: text})
    assert score({name: text}, **option) == score({})


def test_other_cells_of_the_column_can_prove_the_format(folder, tmp_path):
    model, others = load(folder), {"day": "2024-03-13", "views": "1000000"}
    written = [ROW | {"day": "3/1/2024", "views": "8.123"}]
    written.append(ROW | {"day": "3/13/2024", "views": "1.000.000"})
    expected = model.predict(save(tmp_path / "a.csv", [ROW, ROW | others]))
    assert model.predict(save(tmp_path / "a.csv", written)).tolist() == expected.tolist()


@pytest.mark.parametrize("name", ["user", "code"])
def test_an_id_that_a_float_has_rounded_is_refused(folder, score, name):
    for text in ("1.23457E+17", "123456789012345680.0", "1.2345678901234568e+17"):
        with pytest.raises(DataError, match=f"as its {name}; a float has rounded this id"):
            score({name: text})
    for values in (np.array([123456789012345678.0]), np.array([20_000_001], np.float32)):
        with pytest.raises(DataError, match="a float has rounded this id"):
            load(folder).predict({key: [text] for key, text in ROW.items()} | {name: values})


def test_rounded_ids_are_refused_in_training_too():
    users = RNG.choice(2.0**60 + 1024 * np.arange(20), 500)
    with pytest.raises(DataError, match="a float has rounded this id"):
        encoded(labelled(user=users))
    assert encoded(labelled(user=users), numeric="user").columns["user"].startswith("numeric")


@pytest.mark.parametrize("start", [5, 1000], ids=["some under 1000", "none under 1000"])
@pytest.mark.parametrize(("mark", "point"), [(".", ","), (",", ".")])
def test_thousands_separators_are_never_guessed(tmp_path, start, mark, point):
    views = np.arange(start, 999_000, 4999)
    lines = [f"{x:,};{n % 2}".replace(",", mark) for n, x in enumerate(views)]
    path = save(tmp_path / "a.csv", "\n".join(["views;label", *lines]))
    with pytest.raises(DataError, match="may be a decimal mark or a thousands separator"):
        encoded(path)
    assert contents(encoded(path, decimal=point)) == contents(encoded(labelled(views=views)))
    model = train("fm", path, decimal=point, epochs=1).model  # which remembers the marks
    assert model.predict(path).tolist() == model.predict({"views": views}).tolist()


def test_amounts_and_counts_in_float32_are_no_ids():
    budgets = RNG.choice([5e6, 18e6, 25e6, 120e6], 500).astype(np.float32)
    counts = RNG.lognormal(3, 6, 500).round().astype(np.float32)
    assert len(encoded(labelled(budget=budgets, count=counts)).encoding.fields) == 2


def test_typed_numbers_are_not_read_as_text():
    model = train("fm", labelled(x=[f"{n}.234,5" for n in range(1, 101)]), epochs=1).model
    expected = model.predict({"x": [8.125, None]}).tolist()
    for column in ([decimal.Decimal("8.125"), None], [8.125, "NA"]):
        assert model.predict({"x": column}).tolist() == expected


@pytest.mark.parametrize("trained", [(True, False), (1, 0), ("t", "f"), ("1", "0", "True", "no")])
def test_true_and_false_in_every_spelling(trained):
    model = train("fm", labelled(member=list(trained) * 50), epochs=1).model
    scores = model.predict({"member": ["TRUE", "1", "1.0", "t", "Yes", "false", "0", "N", ""]})
    assert [len(set(group)) for group in (scores[:5], scores[5:8], scores)] == [1, 1, 3]


def test_three_decimals_throughout_are_decimals(tmp_path):
    rows = labelled(latitude=RNG.uniform(40, 60, 200).round(3))
    path = save(tmp_path / "a.csv", pd.DataFrame(rows).to_csv(index=False, float_format="%.3f"))
    assert contents(encoded(path)) == contents(encoded(rows))
    with pytest.raises(DataError, match="took the point for a decimal point"):
        train("fm", path, epochs=1).model.predict(save(path, "latitude\n52520\n"))


def test_the_order_of_dates_is_stored_with_the_model():
    model = train("fm", labelled(day=["13/01/2024", "01/03/2024", "03/01/2024"] * 50)).model
    assert model.predict({"day": ["01/03/2024"]}) == model.predict({"day": ["2024-03-01"]})
    assert model.predict({"day": ["01/03/2024"]}) != model.predict({"day": ["2024-01-03"]})
    with pytest.raises(DataError, match="date_order="):
        encoded(labelled(day=["01/03/2024", "03/01/2024"] * 50))


@pytest.mark.parametrize("pair", [("NA", ""), ("None", ""), ("1.10", "1.1"), ("007", "7")])
def test_spellings_that_training_tells_apart_stay_apart(pair):
    rows = {"word": [*pair, "other", "other"] * 100, "label": [1, 0, 0, 1] * 100}
    one, other = train("fm", rows, batch_size=16).model.predict({"word": list(pair)})
    assert one > other + 0.2


def test_a_high_out_of_vocabulary_rate_is_reported(folder):
    known = ROW | {"label": 1}
    notes = Notes()
    model = load(folder, watcher=notes)
    model.predict([known] * 9 + [known | {"city": "Rome"}])
    assert not notes.said
    rows = [known, known | {"city": "Rome", "user": "999", "views": "5"}]
    model.predict(rows)
    assert notes.said == ["the list: many values are unseen in training: city 50%, user 50%"]
    assert model.evaluate(rows)["unseen"] == {"city": 0.5, "user": 0.5}
    test = labelled(word=["a", "c", "d", "e"] * 10)
    report = train("fm", labelled(word=["a", "b"] * 50), test=test, epochs=1).report
    assert report["unseen"] == {"word": 0.75}
    assert "the test rows: many values are unseen in training: word 75%" in report["notes"]


def test_users_and_items_of_reviews_are_spelled_alike():
    users, items = ["Zoë", "NA", "1.10", "1.1"], ["101", "102", "103", "104", "105"]
    rows = [
        {"user": user, "item": item, "rating": 1 + (u + 2 * i) % 5, "text": f"fine u{u} i{i}"}
        for u, user in enumerate(users)
        for i, item in enumerate(items)
    ]
    model = train("deepconn", rows, epochs=1, **SMALL_DEEPCONN).model
    assert model.library.users.keys() == set(users)
    decomposed = unicodedata.normalize("NFD", "Zoë")
    found = model.predict({"user": ["Zoë", decomposed, "?"], "item": ["101", "101.000000", "101"]})
    assert found[0] == found[1] != found[2]
    assert model.recommend(decomposed, reviewed=True) == model.recommend("Zoë", reviewed=True)

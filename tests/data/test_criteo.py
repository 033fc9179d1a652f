"""Criteo's log is recognised and read as it is published, without a header."""

import gzip
import random

import pytest

from fastrec.data import DataError
from fastrec.data.tabular.fields import FIRST_VALUE_ID, MISSING_ID, OOV_ID
from tests.data.datasets import contents, encoded, ids, save


def synthetic_rows(count=300):
    choose = random.Random(0).choice
    return [
        [
            str(row % 2),
            *(choose(["", "-1", "0", "1", "70", "90"]) for _ in range(13)),
            *(choose(["", "007", "7", "12e3", "12000"]) for _ in range(26)),
        ]
        for row in range(count)
    ]


def text_of(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


def read(tmp_path, content, name="log.txt", **options):
    return encoded(save(tmp_path / name, content), **options)


def test_categories_stay_text_and_counts_share_buckets(tmp_path):
    data = read(tmp_path, text_of(synthetic_rows()))
    assert data.sizes[:26] == [FIRST_VALUE_ID + 4] * 26  # 007 and 7 are two categories
    assert [field.kind for field in data.encoding.fields[26:]] == ["numeric"] * 13
    assert [len(rows) for rows in (data.train, data.validation, data.test)] == [216, 24, 60]


def test_the_vocabulary_sees_training_rows_alone(tmp_path):
    rows = synthetic_rows()
    for row in rows[240:]:
        row[14:16] = "late", ""
    assert (ids(read(tmp_path, text_of(rows)).test)[:, :2] == [OOV_ID, MISSING_ID]).all()


def test_a_separate_test_file(tmp_path):
    rows = synthetic_rows()
    (tmp_path / "test.txt").write_text(text_of(rows[240:]))
    separate = read(tmp_path, text_of(rows[:240]), test=tmp_path / "test.txt")
    assert contents(separate) == contents(read(tmp_path, text_of(rows)))


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("windows.txt", lambda text: "\ufeff" + text.replace("\n", "\r\n")),
        ("gaps.txt", lambda text: text.replace("\n", "\n\n" + "\t" * 39 + "\n", 3) + "\n"),
        ("mixed.txt", lambda text: text.replace("\n", "\r\n", 5) + "  \n"),
        ("quoted.txt", lambda t: '"' + t.replace("\t", '"\t"').replace("\n", '"\n"')[:-1]),
        ("commas.csv", lambda text: "Day one\n" + text.replace("\t", ",")),
        ("log.txt.gz", lambda text: gzip.compress(text.encode())),
        ("it's [a] *.txt", lambda text: text),
    ],
)
def test_files_as_people_save_them(tmp_path, name, change):
    text = text_of(synthetic_rows())
    (tmp_path / "it's a decoy.txt").write_text("not a log")
    clean, saved = read(tmp_path, text), read(tmp_path, change(text), name)
    assert contents(saved) == contents(clean)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows[4].pop(), "line 5 has 39 cells; expected 40"),
        (lambda rows: rows[0].pop(), "line 1 has 39 cells; expected 40"),
        (lambda rows: rows[4].__setitem__(3, "1.382"), "line 5 has '1.382' as its I3"),
        (lambda rows: rows[4].__setitem__(0, "2"), "line 5 has '2' as its label"),
        (lambda rows: rows.__setitem__(slice(1, 4), [[], [], ["a,b"]]), "line 4 has 1 cell;"),
        (lambda rows: [row.__setitem__(0, "0") for row in rows[:240]], "not sorted by label"),
        (lambda rows: rows.clear(), "has no rows"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, change, message):
    rows = synthetic_rows()
    change(rows)
    with pytest.raises(DataError, match=message):
        read(tmp_path, text_of(rows))

import gzip
import random

import pytest
import torch
from fastrec.data.criteo import EMPTY, RARE, read_criteo

from fastrec.data import DataError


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
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_criteo(path, **options)


def test_categories_stay_text_and_counts_share_buckets(tmp_path):
    data = read(tmp_path, text_of(synthetic_rows()))
    assert data.sizes == [2 + 4] * 39  # 70 and 90 are one bucket; 007 and 7 are two categories
    assert [len(part) for part in (data.train, data.validation, data.test)] == [216, 24, 60]


def test_the_vocabulary_sees_training_rows_alone(tmp_path):
    rows = synthetic_rows()
    for row in rows[240:]:
        row[14:16] = "late", ""
    ids = read(tmp_path, text_of(rows)).test.inputs[0]
    assert (ids[:, 13:15] == torch.tensor([RARE, EMPTY])).all()


def test_a_separate_test_file(tmp_path):
    rows = synthetic_rows()
    (tmp_path / "test.txt").write_text(text_of(rows[240:]))
    apart = read(tmp_path, text_of(rows[:240]), test=tmp_path / "test.txt")
    assert torch.equal(apart.test.inputs[0], read(tmp_path, text_of(rows)).test.inputs[0])


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("windows.txt", lambda text: "\ufeff" + text.replace("\n", "\r\n")),
        ("gaps.txt", lambda text: text.replace("\n", "\n\n" + "\t" * 39 + "\n", 3) + "\n"),
        ("mixed.txt", lambda text: text.replace("\n", "\r\n", 5) + "  \n"),
        ("log.txt.gz", lambda text: gzip.compress(text.encode())),
        ("it's [a] *.txt", lambda text: text),
    ],
)
def test_files_as_people_save_them(tmp_path, name, change):
    text = text_of(synthetic_rows())
    (tmp_path / "it's a decoy.txt").write_text("not a log")
    clean, saved = read(tmp_path, text), read(tmp_path, change(text), name)
    assert torch.equal(saved.train.inputs[0], clean.train.inputs[0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows[4].pop(), "line 5 has 39 tab-separated"),
        (lambda rows: rows[4].__setitem__(3, "1.382"), 'line 5 has the count "1.382" in column 4'),
        (lambda rows: rows[4].__setitem__(0, "2"), 'line 5 has the label "2", not 0 or 1'),
        (lambda rows: rows.__setitem__(slice(4), [[], [], ["a,b"]]), "line 3 has 1 tab-"),
        (lambda rows: rows.sort(), "test rows hold 60 clicks.*not sorted by label"),
        (lambda rows: rows.clear(), "has no rows"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, change, message):
    rows = synthetic_rows()
    change(rows)
    with pytest.raises(DataError, match=message):
        read(tmp_path, text_of(rows))

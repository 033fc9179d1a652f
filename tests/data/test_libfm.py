"""libFM and libFFM files, and sparse matrices: their fields, weights and errors."""

import math
import random

import numpy as np
import pytest
import scipy.sparse

from fastrec.data import DataError
from fastrec.data.tabular.fields import FIRST_VALUE_ID, MISSING_ID
from fastrec.train import train
from tests.data.datasets import contents, encoded, loaded, save

LINES = ["1 0:1 10:0.5", "0 1:1 11:2 20:1", "1 11:1 0:1 21:1"] * 20


def read(tmp_path, lines, **options):
    return encoded(save(tmp_path / "a.txt", "\n".join(lines)), split="time", **options)


def test_ranges_of_ids_become_fields(tmp_path):
    data = read(tmp_path, LINES)
    ids, values = loaded(data.train).inputs
    assert (data.encoding.cuts, data.encoding.widths) == ([10, 20], [1, 1, 1])
    assert ids[:3].tolist() == [[3, 3, MISSING_ID], [4, 4, 3], [3, 4, 4]]
    size = ((2**2 + 1**2) / 2) ** 0.5  # of the values of id 11; those of id 10 are all alike
    expected = [[1, 1, 0], [1, 1 + math.log(2 / size), 1], [1, 1 / size, 1]]
    assert values[:3].numpy() == pytest.approx(np.array(expected))


def test_a_bag_of_ids_is_one_field(tmp_path):
    rng = random.Random(0)
    bags = [rng.sample(range(40), rng.randint(0, 4)) for _ in range(300)]
    data = read(
        tmp_path, [" ".join([str(n % 2), *(f"{x}:1" for x in b)]) for n, b in enumerate(bags)]
    )
    assert data.encoding.widths == [4]
    assert (loaded(data.test).inputs[1] > 0).sum(1).tolist() == list(map(len, bags[240:]))


def test_libffm_names_its_fields(tmp_path):
    data = read(tmp_path, ["1 0:5:1 10:5:0.5 10:6:0.25", "-1 2:5:1"] * 30)
    assert list(data.columns) == ["label", "field 0", "field 2", "field 10"]
    rows = loaded(data.train)
    assert rows.inputs[0][:2].tolist() == [[3, MISSING_ID, 3, 4], [MISSING_ID, 3, MISSING_ID, -1]]
    assert rows.inputs[1][:2].tolist() == [[1, 0, 1, 1], [0, 1, 0, 0]]
    assert rows.targets[:2].tolist() == [1, 0]


@pytest.mark.parametrize(
    "change",
    [
        lambda line: line.replace(" ", "\t") + " \r",
        lambda line: "-1" + line[1:] if line[0] == "0" else "+" + line,
        lambda line: f"# a comment\n\n{line} # another",
        lambda line: line.replace("0.5", "0,5"),
        lambda line: line.replace(" ", ","),
        lambda line: line.replace(" ", ", "),
        lambda line: line.replace(" ", " qid:7 ", 1),
    ],
)
def test_files_as_people_save_them(tmp_path, change):
    assert contents(read(tmp_path, map(change, LINES))) == contents(read(tmp_path, LINES))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 3:1 4", "line 31 has the entry '4'; expected id:value"),
        ("1 3:4:1", "line 31 has the entry '3:4:1'"),
        ("1 3:nan", "line 31 has the entry '3:nan'"),
        ("3:1 4:1", "line 31 has nothing as its label"),
        ("1" + " 3:1" * 5000, "line 31 has 5,000 entries"),
    ],
    ids=range(5),
)
def test_a_bad_line_is_explained(tmp_path, line, message):
    with pytest.raises(DataError, match=message):
        read(tmp_path, [*LINES[:30], line, *LINES[30:]])


@pytest.mark.parametrize(
    ("kind", "form"), [("fm", "{1}:{2}"), ("ffm", "{}:{}:{}"), ("pnn", "{1}:{2}")]
)
def test_raw_values_train_as_scaled_ones_do(tmp_path, kind, form):
    rng = np.random.default_rng(0)
    values = rng.lognormal(size=(1500, 2))
    labels = rng.logistic(size=1500) < 2 * np.log(values[:, 0])

    def log_loss(units):
        lines = [
            " ".join([str(int(label)), *(form.format(i, i, x) for i, x in enumerate(row))])
            for label, row in zip(labels, values * units, strict=True)
        ]
        result = train(kind, save(tmp_path / "a.txt", "\n".join(lines)), epochs=4, batch_size=32)
        outlier = " ".join(form.format(i, i, 1e20) for i in range(2))
        assert np.isfinite(result.model.predict(save(tmp_path / "b.txt", outlier))).all()
        return result.report["test"]["logloss"]

    assert log_loss([1e5, 1e-4]) == pytest.approx(log_loss([1, 1]), rel=1e-3)
    assert log_loss([3e3, 7e6]) < 0.68


def test_a_sparse_matrix_is_read_as_its_libfm_file(tmp_path):
    entries = [dict(entry.split(":") for entry in line.split()[1:]) for line in LINES]
    dense = np.array([[float(row.get(str(id_), 0)) for id_ in range(22)] for row in entries])
    labels = np.array([int(line[0]) for line in LINES])
    for kind in (scipy.sparse.csr_matrix, scipy.sparse.coo_array):
        found = encoded((kind(dense), labels), split="time")
        assert contents(found) == contents(read(tmp_path, LINES))
    model = train("fm", (scipy.sparse.csr_matrix(dense), labels), epochs=1).model
    with pytest.raises(DataError, match="has 21 columns, but the model needs 22"):
        model.predict(scipy.sparse.csr_matrix(dense[:, 1:]))
    with pytest.raises(DataError, match=r"has shape \[22\]"):
        model.predict(scipy.sparse.coo_array(dense[0]))
    dense[3, 0] = np.nan
    with pytest.raises(DataError, match="row 4 has nan"):
        encoded((scipy.sparse.csr_matrix(dense), labels))


def test_the_limit_on_columns_holds_for_fields(tmp_path):
    with pytest.raises(DataError, match="over 2,000 columns or fields"):
        read(tmp_path, [f"{n % 2} {n}:1:1" for n in range(100_000)])


def test_a_partition_subfolder_gives_a_field(tmp_path):
    for day in ("mon", "tue"):
        (tmp_path / f"day={day}").mkdir()
        save(tmp_path / f"day={day}" / "a.txt", "\n".join(LINES))
    data = encoded(tmp_path, split="time", test_share=0, validation_share=0)
    assert data.columns["day"] == "weighted ids, 2 values"
    ids, values = loaded(data.train).inputs
    assert ids[:, 0].tolist() == [FIRST_VALUE_ID] * 60 + [FIRST_VALUE_ID + 1] * 60
    assert values[:, 0].tolist() == [1] * 120

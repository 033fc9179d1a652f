import random

import pytest

from fastrec.data import DataError
from fastrec.data.fields import EMPTY
from tests.data.tables import contents, encoded, loaded, save

LINES = ["1 0:1 10:0.5", "0 1:1 11:2 20:1", "1 11:1 0:1 21:1"] * 20


def read(tmp_path, lines, **options):
    return encoded(save(tmp_path / "a.txt", "\n".join(lines)), split="time", **options)


def test_ranges_of_ids_become_fields(tmp_path):
    data = read(tmp_path, LINES)
    ids, values = loaded(data.train).inputs
    assert (data.encoding.cuts, data.widths) == ([10, 20], [1, 1, 1])
    assert ids[:3].tolist() == [[3, 3, EMPTY], [4, 4, 3], [3, 4, 4]]
    assert values[:3].tolist() == [[1, 0.5, 0], [1, 2, 1], [1, 1, 1]]


def test_a_bag_of_ids_is_one_field(tmp_path):
    draw = random.Random(0)
    bags = [draw.sample(range(40), draw.randint(0, 4)) for _ in range(300)]
    data = read(
        tmp_path, [" ".join([str(n % 2), *(f"{x}:1" for x in b)]) for n, b in enumerate(bags)]
    )
    assert data.widths == [4]
    assert (loaded(data.test).inputs[0] >= 0).sum(1).tolist() == list(map(len, bags[240:]))


def test_libffm_names_its_fields(tmp_path):
    data = read(tmp_path, ["1 0:5:1 10:5:0.5 10:6:0.25", "-1 2:5:1"] * 30)
    assert list(data.columns) == ["label", "field 0", "field 2", "field 10"]
    rows = loaded(data.train)
    assert rows.inputs[0][:2].tolist() == [[3, EMPTY, 3, 4], [EMPTY, 3, -1, -1]]
    assert rows.inputs[1][:2].tolist() == [[1, 0, 0.5, 0.25], [0, 1, 0, 0]]
    assert rows.targets[:2].tolist() == [1, 0]


@pytest.mark.parametrize(
    "change",
    [
        lambda line: line.replace(" ", "\t") + " \r",
        lambda line: "-1" + line[1:] if line[0] == "0" else "+" + line,
        lambda line: f"# a comment\n\n{line} # another",
        lambda line: line.replace("0.5", "0,5"),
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

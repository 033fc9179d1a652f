"""Files without a header, in parts, through pipes, in other encodings, and with odd columns."""

import gzip
import json
import os
import threading
import uuid
from unittest import mock

import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pyarrow.parquet
import pytest

from fastrec.data import DataError
from fastrec.train import train
from tests.data.datasets import contents, encoded, labelled, save, shop, text_of

ROWS = shop()
TEXT = text_of(ROWS)
RATINGS = np.random.default_rng(0).integers([0, 0, 1], [10, 10, 6], (300, 3))


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return contents(encoded(save(tmp_path_factory.mktemp("clean") / "a.csv", TEXT)))


def joined(array, separator=","):
    return "".join(separator.join(map(str, row)) + "\n" for row in array)


@pytest.mark.parametrize(
    ("content", "label"),
    [
        (joined(RATINGS), "2"),
        (joined(RATINGS, "\t"), None),
        ("NA,2,4\n" + joined(RATINGS), "2"),
        ("unknown,2,4\n" + joined(RATINGS), "2"),
        (joined(RATINGS % 2).replace("\n", ",0" * 37 + "\n"), None),  # as wide as Criteo's log
        (joined([[f"u{u}", f"i{i}", "click" if r > 3 else "view"] for u, i, r in RATINGS]), None),
        (joined([[u, "yes" if r > 3 else "no"] for u, _, r in RATINGS]), "yes"),
        (joined([[f"09:{n % 60:02}:00", n, n % 2] for n in range(60)]), None),
    ],
    ids=range(8),
)
def test_a_file_without_a_header_is_refused(tmp_path, content, label):
    with pytest.raises(DataError, match=r"has no header: line 1 is a row of data .* columns="):
        encoded(save(tmp_path / "a.csv", content), label=label)


@pytest.mark.parametrize("separator", [",", ", ", "\t", ";", "::", " "])
def test_a_file_without_a_header_is_read_with_its_columns_named(tmp_path, separator):
    path = save(tmp_path / "a.dat", joined(RATINGS, separator))
    expected = contents(encoded(pd.DataFrame(RATINGS, columns=["user", "item", "rating"])))
    assert contents(encoded(path, columns="user,item,rating")) == expected
    assert contents(encoded(RATINGS, columns=["user", "item", "rating"])) == expected
    with pytest.raises(DataError, match="columns= names 4"):
        encoded(path, columns="user,item,rating,time")


def test_the_model_remembers_the_given_columns(tmp_path):
    path = save(tmp_path / "a.csv", joined(RATINGS))
    model = train("fm", path, columns="user,item,rating", epochs=1).model
    expected = model.predict({"user": RATINGS[:, 0], "item": RATINGS[:, 1]}).tolist()
    for content in (
        joined(RATINGS),
        joined(RATINGS[:, :2]),
        "item,user\n" + joined(RATINGS[:, 1::-1]),
    ):
        assert model.predict(save(path, content)).tolist() == expected
    assert (
        model.predict(save(path, joined(RATINGS[:, 1::-1])), columns="item,user").tolist()
        == expected
    )
    with pytest.raises(DataError, match="lacks the column"):
        model.predict(save(path, "who,what\n" + joined(RATINGS[:, :2])))


def test_rows_of_words_alone_and_headers_with_other_names(tmp_path):
    path = save(tmp_path / "a.csv", "ann,rome,0\nbob,oslo,1\n" * 50)
    model = train("fm", path, columns="user,city,label", epochs=1).model
    assert model.predict(save(path, "ann,rome\n")) == model.predict(
        [{"user": "ann", "city": "rome"}]
    )
    with pytest.raises(DataError, match="lacks the column"):
        model.predict(save(path, "Error: access denied\n"))
    renamed = save(path, "uid,town,y\nann,rome,0\nbob,oslo,1\n")
    assert len(model.predict(renamed, columns="user,city,label")) == 2


@pytest.mark.parametrize("header", ["user,action,click", "user,1,label", "user,job,y"])
def test_a_header_whose_names_are_also_values(tmp_path, header):
    rows = [[f"u{n % 5}", ("action", "view")[n % 2], "y" if n % 3 else "n"] for n in range(90)]
    data = encoded(save(tmp_path / "a.csv", header + "\n" + joined(rows)))
    assert set(data.columns) == set(header.split(","))


def test_one_column_with_spaces_and_commas(tmp_path):
    model = train("fm", labelled(user=["Ann Lee", "Ray, Bob"] * 50), epochs=1).model
    names = ["Ann Lee", "u1", "Ray, Bob"]
    path = save(tmp_path / "a.csv", "\n".join(["user", *names]))
    assert model.predict(path).tolist() == model.predict({"user": names}).tolist()


def test_separate_labels_in_any_form():
    rows, labels = {"y": ["a", "b"] * 50}, [0, 1] * 50
    expected = contents(encoded(labelled(**rows), label="label"))
    frame = polars.DataFrame(labelled(**rows))
    for form in (
        labels,
        [[x] for x in labels],
        frame["label"],
        frame[["label"]],
        pa.table({"a": labels}),
    ):
        assert contents(encoded((rows, form))) == expected
    assert contents(encoded(frame.to_dict(), label="label")) == expected


def test_a_header_is_found_among_numbers_and_times(tmp_path):
    numbered = pd.DataFrame(RATINGS).to_csv(index=False)
    found = encoded(save(tmp_path / "a.csv", numbered), label="2")
    assert contents(found) == contents(encoded(RATINGS, label=2))
    rows = [{"time": f"09:{n % 60:02}:00", "2024": n % 3, "label": n % 2} for n in range(60)]
    assert list(encoded(save(tmp_path / "a.csv", rows)).columns) == ["label", "2024", "time"]


def test_several_files_a_pattern_and_a_folder(tmp_path, clean):
    parts = [tmp_path / f"part-{number}.csv" for number in (2, 10, 11)]
    save(parts[0], ROWS[:250])
    save(parts[1], gzip.compress(text_of([dict(reversed(x.items())) for x in ROWS[250:]]).encode()))
    for name in (parts[2], tmp_path / "_SUCCESS", tmp_path / ".part-2.csv.crc"):
        save(name, "" if name == parts[2] else "crc")
    for data in (parts, tuple(parts[:2]), str(tmp_path / "part-*.csv"), tmp_path):
        assert contents(encoded(data)) == clean
    save(parts[2], TEXT.replace("\n1,", "\nmaybe,", 1))
    with pytest.raises(DataError, match=r"part-11\.csv: line \d+ has 'maybe'"):
        encoded(tmp_path)
    save(parts[2], TEXT.replace("size", "weight", 1))
    with pytest.raises(DataError, match="do not both have the columns size, weight"):
        encoded(tmp_path)


def test_subfolders_hold_the_columns_that_spark_partitions_by(tmp_path):
    frame = pd.DataFrame(labelled(shop=["a b"] * 100 + ["c"] * 100, x=np.arange(200) / 8))
    frame.to_parquet(tmp_path / "data", partition_cols=["shop"])
    for name in ("data", "data/shop=*", "data/*/*.parquet"):
        assert contents(encoded(tmp_path / name)) == contents(encoded(frame))
    frame.drop(columns=["shop", "x"]).to_parquet(tmp_path / "data" / "z.parquet")
    with pytest.raises(DataError, match="do not both have the columns x"):
        encoded(tmp_path / "data")


def test_files_joined_in_a_pipe(tmp_path, clean):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    content = gzip.compress((text_of(ROWS[:99]) + text_of(ROWS[99:])).encode())
    threading.Thread(target=pipe.write_bytes, args=[content], daemon=True).start()
    assert contents(encoded(pipe)) == clean


@pytest.mark.parametrize("codec", ["gzip", "bz2", "zstd", "lz4"])
def test_compression_is_detected_from_content(tmp_path, clean, codec):
    with pa.CompressedOutputStream(str(tmp_path / "data"), codec) as file:
        file.write(TEXT.encode())
    assert contents(encoded(tmp_path / "data")) == clean
    assert contents(encoded(save(tmp_path / "plain.csv.gz", TEXT))) == clean


@pytest.mark.parametrize("chunk_chars", [1 << 24, 2000])
@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_array(tmp_path, clean, indent, chunk_chars):
    text = json.dumps(ROWS, indent=indent)
    with mock.patch("fastrec.data.io.text.CHUNK_CHARS", chunk_chars):
        assert contents(encoded(save(tmp_path / "a.json", text))) == clean
        with pytest.raises(DataError, match="is cut off"):
            encoded(save(tmp_path / "a.json", text[:-1]))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-8"])
def test_the_encoding_is_handed_to_the_reader(tmp_path, clean, encoding):
    path = save(
        tmp_path / "a.csv", ("\ufeff" + TEXT if encoding == "utf-8" else TEXT).encode(encoding)
    )
    assert contents(encoded(path, encoding=encoding)) == clean


def test_spaces_around_quoted_cells(tmp_path, clean):
    padded = "".join(
        ", ".join(f'"{"" if x is None else x}"' for x in row) + "\n"
        for row in [ROWS[0], *(row.values() for row in ROWS)]
    )
    assert contents(encoded(save(tmp_path / "a.csv", padded))) == clean


def test_every_type_of_column_can_be_read(tmp_path):
    users = [uuid.UUID(int=2**127 + n % 5) for n in range(200)]
    arrow = pa.table(labelled(user=pa.array([x.bytes for x in users], pa.uuid())))
    pyarrow.parquet.write_table(arrow, tmp_path / "a.parquet")
    as_text = contents(encoded(labelled(user=list(map(str, users)))))
    assert contents(encoded(tmp_path / "a.parquet")) == contents(encoded(labelled(user=users)))
    assert contents(encoded(tmp_path / "a.parquet")) == as_text
    frame = pd.DataFrame(
        labelled(
            age=pd.cut(np.arange(200), 4),
            month=pd.period_range("2024-01", periods=4, freq="M").repeat(50),
            blob=[bytes([255, n % 4]) for n in range(200)],
            half=np.arange(200, dtype=np.float16) / 4,
            stay=pd.to_timedelta(np.arange(200) % 4, "s"),
        )
    )
    columns = encoded(frame).columns
    assert [columns[name] for name in ("age", "month", "blob")] == ["categorical, 4 values"] * 3
    saved = save(tmp_path / "a.csv", frame[["label", "age"]].to_csv(index=False))
    assert contents(encoded(saved)) == contents(encoded(frame[["label", "age"]]))


def test_columns_that_the_model_does_not_use_cause_no_error():
    rows = labelled(word=["a", "b"] * 50)
    wide = [{f"key {n}": 1 for n in range(3000)}] * 100
    model = train("fm", rows | {"extra": wide}, ignore="extra", epochs=1).model
    frame = pd.DataFrame(rows).assign(extra=wide, one=object(), other=1)
    frame = frame.rename(columns={"other": "one"})
    assert model.predict(frame).tolist() == model.predict(rows).tolist()

"""One dataset gives the same ids however it is saved, and a broken one is refused by its line."""

import bz2
import csv
import gzip
import io
import json
import lzma
import re
import zipfile
from unittest import mock

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastrec.data import DataError
from tests.data.datasets import columns, contents, encoded, parsed, save, shop, text_of

ROWS = shop()
TEXT = text_of(ROWS)


@pytest.fixture(params=[1 << 24, 1000], ids=["whole", "in chunks"])
def chunks(request):
    with mock.patch("fastrec.data.io.text.CHUNK_CHARS", request.param):
        yield


def parquet(frame):
    out = io.BytesIO()
    pyarrow.parquet.write_table(frame, out)
    return out.getvalue()


def zipped(text):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        archive.writestr("data/a.csv", text)
    return out.getvalue()


FILES = {
    "a.tsv": text_of(ROWS, delimiter="\t"),
    "bars.txt": text_of(ROWS, delimiter="|"),
    "a.csv.gz": gzip.compress(TEXT.encode()),
    "a.csv.bz2": bz2.compress(TEXT.encode()),
    "a.csv.xz": lzma.compress(TEXT.encode()),
    "a.csv.zst": pa.compress(TEXT.encode(), "zstd", asbytes=True),
    "a.zip": zipped(TEXT),
    "a.jsonl": "".join(
        json.dumps({k: v for k, v in r.items() if v is not None}) + "\n" for r in ROWS
    ),
    "a.parquet": parquet(pa.Table.from_pylist(ROWS)),
    "floats.parquet": parquet(pa.table(pd.DataFrame(ROWS).astype({"price": "float32"}))),
    "pandas.csv": pd.DataFrame(ROWS).to_csv(na_rep=""),
    "windows.csv": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "old mac.csv": TEXT.replace("\n", "\r").rstrip(),
    "german.csv": re.sub(r"(\d)\.(\d)", r"\1,\2", text_of(ROWS, delimiter=";")),
    "quoted.csv": text_of(ROWS, quoting=csv.QUOTE_ALL),
    "quoted.tsv": text_of(ROWS, delimiter="\t", quoting=csv.QUOTE_ALL),
    "capitals.csv": TEXT.replace("label,user,size", " LABEL ,User,Size", 1),
    "title.csv": "Clicks by label, 2024\nShop,,,,\n\n" + TEXT,
    "gaps.csv": TEXT.replace("\n", "\n\n,,,,\n  \n", 40) + "\n\n",
    "trailing.csv": TEXT.replace("\n", ",\n"),
    "reordered.csv": text_of([dict(reversed(row.items())) for row in ROWS]),
    "signs.csv": TEXT.replace("\n0,", "\n-1,").replace("\n1,", "\n+1,"),
    "it's [a] *.csv": TEXT,
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return contents(encoded(save(tmp_path_factory.mktemp("clean") / "a.csv", TEXT)))


@pytest.mark.parametrize("name", FILES)
def test_every_file_gives_the_same_rows(tmp_path, clean, chunks, name):
    assert contents(encoded(save(tmp_path / name, FILES[name]))) == clean


@pytest.mark.parametrize(
    "make",
    [
        columns,
        pd.DataFrame,
        pa.Table.from_pylist,
        lambda rows: pd.DataFrame(rows).convert_dtypes().astype({"user": "category"}),
        lambda rows: pd.DataFrame(rows, index=range(len(rows), 0, -1)).astype(object),
        lambda rows: (pd.DataFrame(rows).drop(columns="label"), np.array(columns(rows)["label"])),
        lambda rows: pd.DataFrame(rows).to_records(index=False),
        lambda rows: rows,
    ],
)
def test_frames_and_arrays_give_the_same_rows(clean, make):
    with mock.patch("fastrec.data.io.cells.BLOCK_ROWS", 250):
        assert contents(encoded(make(ROWS))) == clean


def test_a_plain_array_has_numbered_columns():
    array = np.random.default_rng(0).integers(2, size=(200, 3))
    assert list(encoded(array, label=2).columns) == ["2", "0", "1"]
    assert contents(encoded((array[:, :2], array[:, 2]))) == contents(encoded(array, label=2))


def with_line(number, line, text=TEXT):
    lines = text.split("\n")
    return "\n".join([*lines[: number - 1], line, *lines[number - 1 :]])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (with_line(400, "1,a,36"), "line 400 has 3 cells; expected 5"),
        (with_line(2, "1,a,b,36,1.5,true"), "line 2 has 6 cells; expected 5"),
        ("Title\n\n" + with_line(400, "\n1,a"), "line 403 has 2 cells"),
        (with_line(400, ",a,36,1.5,true"), "line 400 has nothing as its label"),
        (with_line(400, "2,a,36,1.5,true"), "line 400 has '2' as its label; expected 0 or 1"),
        (with_line(400, "-1,a,36,1.5,true"), "line 400 has '-1' as its label"),
        (with_line(400, "1,a,36,cheap,true"), "line 400 has 'cheap' as its price"),
        (with_line(400, "1,a,36,$12,true"), r"line 400 has '\$12' .* without a unit"),
        (with_line(400, "1,a,36,1e999,true"), "line 400 has '1e999'"),
        (with_line(400, '1,"a,36,1.5,true'), "line 400 is broken"),
        (with_line(400, '1,"a,36,1,true\n0,b",36,1,true'), "line 400 opens a quotation that takes"),
        (with_line(9, '1,"two\nlines",36,1,true', with_line(400, "1")), "line 402 has 1 cell;"),
        (TEXT.replace("size", "User", 1), "two columns called 'User'"),
        (TEXT.replace("label", "sold", 1), "name the label with label=. Its columns are: sold"),
        (TEXT.replace("size", "rating", 1), "both label and rating; name the label with label="),
        (TEXT.encode("utf-16"), "not text in UTF-8; name its encoding with encoding="),
        (TEXT.encode("cp1252"), "not text in UTF-8; name its encoding with encoding="),
        (FILES["a.parquet"][:-20], "cannot be read as Parquet"),
        (with_line(400, "[1]", FILES["a.jsonl"]), "line 400 is not one JSON object"),
        ("", "has no rows"),
        ("label,user\n", "has no rows"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_a_bad_file_is_explained(tmp_path, chunks, content, message):
    with pytest.raises(DataError, match=message):
        encoded(save(tmp_path / "a.csv", content))


def test_a_cut_off_download_and_an_endless_line_are_refused(tmp_path):
    with pytest.raises(DataError, match="cannot be read"):
        encoded(save(tmp_path / "a.csv.gz", FILES["a.csv.gz"][:-99]))
    with (
        mock.patch("fastrec.data.io.text.MAX_LINE_CHARS", 99),
        pytest.raises(DataError, match="line 3 is"),
    ):
        encoded(save(tmp_path / "a.csv", with_line(3, "x" * 200)))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.lists(st.text('ab"\n,; ', max_size=5), min_size=6, max_size=6), min_size=1),
    st.sampled_from(",;\t"),
    st.integers(1, 200),
)
def test_what_the_csv_module_writes_is_read_back(tmp_path_factory, cells, separator, chunk_chars):
    rows = [{"label": "1"} | dict(zip("abcdef", row, strict=True)) for row in cells]
    path = save(tmp_path_factory.mktemp("csv") / "a.csv", text_of(rows, delimiter=separator))
    with (
        mock.patch("fastrec.data.io.text.CHUNK_CHARS", chunk_chars),
        mock.patch("fastrec.data.io.text.HEAD_LINES", 1),
    ):
        dataset = parsed(path)
    for name, values in columns(rows).items():
        read = [
            x for block in dataset.column(name) for x in block.texts.take(block.codes).to_pylist()
        ]
        assert read == [value.strip() for value in values]


@pytest.mark.parametrize(
    ("offset", "byte", "message"),
    [(8, 1, "password"), (10, 9, "method is not supported"), (10, 8, "decompressing")],
)
def test_an_archive_that_cannot_be_unpacked(tmp_path, offset, byte, message):
    content = bytearray(zipped("n" + TEXT))
    content[content.index(b"PK\1\2") + offset] = byte  # the directory's flags, or its method
    with pytest.raises(DataError, match=message):
        parsed(save(tmp_path / "a.zip", bytes(content)))


@pytest.mark.parametrize("row", [{"user": "ann", "item": "hat"}, {"size": 3}, pd.Series(ROWS[0])])
def test_a_bare_row_is_not_taken_for_columns(row):
    with pytest.raises(DataError, match="give one row as a list"):
        parsed(row)


def test_labels_as_a_frame_of_one_column():
    frame = pd.DataFrame(ROWS)
    pair = frame.drop(columns="label"), frame[["label"]]
    assert contents(encoded(pair)) == contents(encoded(frame))

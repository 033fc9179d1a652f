"""Reading reviews, splitting their text into words, and giving the words vectors."""

import csv
import gzip
import io
import json

import pandas as pd
import pytest

from fastrec.data import DataError
from fastrec.data.reviews import read_reviews
from fastrec.data.reviews.vectors import read_vectors
from fastrec.data.reviews.words import Vocabulary, tokenize

ROWS = [("007", "A", 5, 'Fine; "really",\nfine'), ("7", "12e3", 1.5, "很好"), ("7", "A", 3, "")]
KEYS = {
    "amazon 2014 and 2018": ("reviewerID", "asin", "overall", "reviewText"),
    "amazon 2023": ("user_id", "parent_asin", "rating", "text"),
    "yelp": ("user_id", "business_id", "stars", "text"),
}


def rows_of(reviews):
    return list(zip(reviews.users, reviews.items, reviews.ratings, reviews.texts, strict=True))


def csv_text(header=("User", "ITEM", "Rating", "Text"), rows=ROWS, **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows([header, *rows])
    return out.getvalue()


@pytest.mark.parametrize("keys", KEYS.values(), ids=KEYS)
def test_json_lines_with_a_missing_text(tmp_path, keys):
    lines = [{k: v for k, v in zip(keys, row, strict=True) if v != ""} for row in ROWS]
    text = "".join(json.dumps(line | {"style": {"Size": 1}}) + "\n" for line in lines)
    path = tmp_path / "reviews.json.gz"
    path.write_bytes(gzip.compress(text.encode()))
    assert rows_of(read_reviews(path)) == ROWS


@pytest.mark.parametrize(
    "text",
    [csv_text(), csv_text(delimiter="\t"), "\ufeff" + csv_text(delimiter=";") + ";;;\r\n\r\n"],
)
def test_csv_files_as_people_save_them(tmp_path, text):
    path = tmp_path / "reviews.csv"
    path.write_bytes(text.encode())
    assert rows_of(read_reviews(path)) == ROWS


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
def test_stray_quotation_marks_join_no_rows(tmp_path, name):
    texts = ["'tis good", '"wow it is', "fine", 'size 12"', "for the kids'"]
    rows = [("u", "i", 4, text) for text in texts]
    bare = "".join(
        "\t".join(map(str, row)) + "\n" for row in [("user", "item", "rating", "text"), *rows]
    )
    (tmp_path / name).write_text("A title\n\n" + (csv_text(rows=rows) if name == "a.csv" else bare))
    assert read_reviews(tmp_path / name).texts == texts


def test_prose_with_commas_and_line_breaks_is_one_review(tmp_path):
    texts = ["Good.\nIt is red, blue, 2, and cheap", "One\n\na,b,c,d\nand so, on, and, on"]
    path = tmp_path / "a.csv"
    path.write_text(csv_text(rows=[("u", "i", 4, text) for text in texts]))
    assert read_reviews(path).texts == texts


def test_joined_rows_are_found_among_missing_numbers(tmp_path):
    text = 'user,item,rating,votes,text\na,x,5,1,"great\nb,y,4,NA,fine\nc,x,3,NA,is 12"\nd,y,2,3,ok'
    path = tmp_path / "a.csv"
    path.write_text(text)
    with pytest.raises(DataError, match="line 2 opens a quotation"):
        read_reviews(path)


def test_a_member_of_an_object_can_have_a_role():
    rows = [{"author": {"id": 7}, "item": "a", "rating": 4, "text": "fine"}]
    assert read_reviews(rows, {"user": "author.id"}).users == ["7"]


def test_half_an_emoji_in_json_is_only_text(tmp_path):
    path = tmp_path / "a.jsonl"
    path.write_text('{"user":1,"item":2,"rating":3,"text":"cut \\ud83d"}')
    assert tokenize(read_reviews(path).texts[0]) == ["cut"]


def test_parquet_and_named_columns(tmp_path):
    pd.DataFrame(ROWS, columns=["who", 'it"s; --', "score", "text"]).to_parquet(
        tmp_path / "a.parquet"
    )
    columns = {"user": "who", "item": 'it"s; --', "rating": "Score"}
    assert rows_of(read_reviews(tmp_path / "a.parquet", columns)) == ROWS


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (
            "a.csv",
            csv_text(("who", "item", "rating", "text")),
            "name it with user=. Its columns are: who",
        ),
        ("a.csv", csv_text(rows=[*ROWS, ("a", "b", "4/5", "")]), "line 6 has '4/5' as its Rating"),
        ("a.csv", csv_text(rows=[("a", "b", "nan", "")]), "line 2 has 'nan' as its Rating"),
        ("a.csv", csv_text(rows=[("a", "", "4", "")]), "line 2 has no item"),
        ("a.csv", csv_text(rows=[]), "has no reviews"),
        ("a.json", '{"user": 1}\n{broken\n', "line 2 is not one JSON object"),
        ("a.csv", csv_text() + "a,b,4,one, two\n", "line 6 has 5 cells; expected 4"),
        ("a.csv", csv_text() + 'a,b,4,"cut of', "line 6 is broken"),
        (
            "a.csv",
            csv_text() + 'a,b,4,"Great\nc,d,1,bad\ne,f,2,at 12"\n',
            "line 6 opens a quotation",
        ),
        ("a.csv", csv_text() + 'a,b,4,"Great\nc,d,1,bad, at 12"\n', "line 6 opens a quotation"),
        ("a.csv", csv_text() + 'a,b,4,"Great\nc,d,1,"bad, too"\n', "line 6 is broken"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(DataError, match=message):
        read_reviews(tmp_path / name)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("It’s GREAT, 5/5?", ["it's", "great", "5", "5", "?"]),
        ("ＵＳＢ线很好👍", ["usb", "线", "很", "好", "👍"]),
        ("बहुत अच्छा, Хорошо! جيد 좋아요", ["बहुत", "अच्छा", "хорошо", "!", "جيد", "좋아요"]),
        ("cafe\u0301 café", ["café", "café"]),
    ],
)
def test_any_script_is_tokenised(text, words):
    assert tokenize(text) == words


@pytest.mark.parametrize("header", ["", "3 2\n"], ids=["glove", "word2vec"])
def test_vectors_from_a_file(tmp_path, header):
    path = tmp_path / "vectors.txt"
    path.write_text(header + "Good 3 4\ngood -3 -4\nother 0 0\n")
    vectors, matched = read_vectors(path, Vocabulary(["good", "absent"]), 0)
    assert matched == 1
    assert vectors[:2].flatten().tolist() == pytest.approx([0, 0, 0.6, 0.8])
    with pytest.raises(DataError, match="none of the reviews' words"):
        read_vectors(path, Vocabulary(["absent"]), 0)
    path.write_text(header + "good 3 4\nbad 1 2 3 x\n")
    with pytest.raises(DataError, match="cannot be read as word2vec or GloVe"):
        read_vectors(path, Vocabulary(["good"]), 0)


BAD_VECTORS = {
    "count.vec": (b"99999999999 300\ngood 1 2\n", "claims 99,999,999,999 of size 300"),
    "size.bin": (b"2 99999999999\ngood 1 2\n", "claims 2 of size 99,999,999,999"),
    "none.vec": (b"0 0\n", "line 1 has neither"),
    "empty.vec": (b"", "line 1 has neither"),
    "words.txt": (b"good\nbad\n", "line 1 has neither"),
    "nan.txt": (b"good 1 2\nbad nan 1\n", "not finite"),
    "damaged.txt.gz": (gzip.compress(b"good 1 2\n")[:10] + b"\xff" * 40, "decompressing"),
}


@pytest.mark.parametrize("name", BAD_VECTORS)
def test_bad_vectors_are_refused(tmp_path, name):
    content, message = BAD_VECTORS[name]
    path = tmp_path / name
    path.write_bytes(content)
    with pytest.raises(DataError, match=message):
        read_vectors(path, Vocabulary(["good", "bad"]), 0)


def test_a_column_has_one_role(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text(csv_text(), encoding="utf-8")
    with pytest.raises(DataError, match="'Rating' cannot be both the rating and the text"):
        read_reviews(path, {"text": "rating"})
    assert read_reviews(path, {"user": "item", "item": "user"}).users == ["A", "12e3", "A"]


def test_real_files(real_data):
    reviews = read_reviews(real_data / "reviews" / "Musical_Instruments_5.json.gz")
    assert (len(reviews), len(set(reviews.users)), reviews.texts.count("")) == (10261, 1429, 7)
    paths = list((real_data / "vectors").iterdir())
    assert paths
    for path in paths:
        assert read_vectors(path, Vocabulary(["the", "and"]), 0)[1] == 2

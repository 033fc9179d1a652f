"""Files of word vectors: their formats, their errors, and the memory that reading them takes."""

import bz2
import codecs
import gzip
import io
import lzma
import tracemalloc
import zipfile

import numpy as np
import pytest
import torch
from smart_open.compression import compression_wrapper

from fastrec.data import DataError
from fastrec.data.io.formats.word_vectors import stream_vectors
from fastrec.data.reviews.vectors import read_vectors
from fastrec.data.reviews.words import Vocabulary

WORDS = ["route 66", "good", ". . .", "2024", "café", "no\xa0break", "", "bad"]
VECTORS = np.random.default_rng(0).normal(size=(len(WORDS), 5)).astype(np.float32)


def text(words=WORDS, vectors=VECTORS, separator=" ", end="\n"):
    rows = ([word, *map(str, vector)] for word, vector in zip(words, vectors, strict=True))
    return "".join(separator.join(row) + end for row in rows).encode()


def header(vectors=VECTORS):
    return b"%d %d\n" % vectors.shape


def binary(words, vectors, end=b""):
    pairs = zip(words, vectors, strict=True)
    return header(vectors) + b"".join(w.encode() + b" " + v.tobytes() + end for w, v in pairs)


def zipped(*contents):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for number, content in enumerate(contents):
            archive.writestr(f"{number}.txt", content)
    return file.getvalue()


def assert_read_as(path, words, vectors):
    found_words, found_vectors = zip(*stream_vectors(path), strict=True)
    assert list(found_words) == words
    np.testing.assert_array_equal(found_vectors, vectors)


TEXTS = {
    "plain": text(),
    "windows": text(end="\r\n"),
    "tabs": text(separator="\t"),
    "trailing spaces": text(end=" \n"),
    "blank lines": b"\n" + text(end="\n\n"),
    "no last newline": text()[:-1],
}


@pytest.mark.parametrize("start", [b"", header(), codecs.BOM_UTF8, codecs.BOM_UTF8 + header()])
@pytest.mark.parametrize("form", TEXTS)
def test_text_is_read_whatever_its_name(tmp_path, start, form):
    path = tmp_path / "vectors.bin"
    path.write_bytes(start + TEXTS[form])
    assert_read_as(path, WORDS, VECTORS)


@pytest.mark.parametrize("end", [b"", b"\n"])
@pytest.mark.parametrize("shape", [(3, 1), (3000, 100)])
def test_binary_is_read_whatever_its_name(tmp_path, shape, end):
    vectors = np.random.default_rng(0).normal(size=shape).astype("<f4")
    vectors[0, 0] = np.frombuffer(b"\n \n?", "<f4")[0]  # bytes that separate things in text
    words = [f"é{number}" for number in range(len(vectors))]
    path = tmp_path / "vectors.txt"
    path.write_bytes(binary(words, vectors, end))
    assert_read_as(path, words, vectors)


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress, zipped])
def test_compression_is_detected_from_content(tmp_path, compress):
    path = tmp_path / "vectors"
    path.write_bytes(compress(header() + text()))
    assert_read_as(path, WORDS, VECTORS)


@pytest.mark.parametrize("suffix", [".zst", ".lz4"])
def test_compression_that_the_standard_library_lacks(tmp_path, suffix):
    path = tmp_path / "vectors"
    with path.open("wb") as file, compression_wrapper(file, "wb", suffix) as compressed:
        compressed.write(text())
    assert_read_as(path, WORDS, VECTORS)


def test_text_with_words_that_are_not_utf8(tmp_path):
    path = tmp_path / "vectors"
    path.write_bytes(b"2 2\ncaf\xe9 1 2\ngood 3 4\n")
    assert_read_as(path, ["caf\ufffd", "good"], [[1, 2], [3, 4]])


FASTTEXT = np.array([793712314, 12, 300, 5], "<i4").tobytes()
REFUSED = {
    "cc.en.300.bin": (FASTTEXT, r"is a fastText model; give its vectors, cc\.en\.300\.vec$"),
    "cc.en.300.bin.gz": (gzip.compress(FASTTEXT), r"cc\.en\.300\.vec\.gz$"),
    "early fastText": (FASTTEXT[8:], r"for a fastText model, give its \.vec"),
    "archive": (zipped(text(), text()), "unpack it"),
    "short line": (b"a 1 2\nb 1 2\n\nc 1\n", "line 4 ends with 1 number, but other lines have 2"),
    "long line": (b"2 2\na 0.1 0.2 0.3\nb 1 2\n", "line 2 ends with 3 numbers, but line 1 claims"),
    "short first line": (b"2 3\na 1 2\nb 1 2 3\n", "line 2 ends with 2 numbers"),
    "cut text": (b"3 2\na 1 2\n", "claims 3 of size 2, but it ends after 1 vector$"),
    "cut binary": (binary("ab", VECTORS[:2])[:-1], "ends after 1 vector$"),
    "old Mac lines": (text(end="\r"), "end in carriage returns alone"),
    "overflow": (b"a 1 2\nb 1e99 1\n", "not finite"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_is_refused(tmp_path, name):
    content, message = REFUSED[name]
    path = tmp_path / name
    path.write_bytes(content)
    with pytest.raises(DataError, match=message):
        read_vectors(path, Vocabulary(["a"]), 0)


def test_vectors_are_centred_on_the_mean_of_the_whole_file(tmp_path):
    path = tmp_path / "vectors"
    path.write_text("good 4 6\nother 0 0\nanother -1 0\n")
    table, _ = read_vectors(path, Vocabulary(["good"]), 0)
    torch.testing.assert_close(table[1], torch.tensor([0.6, 0.8]))


@pytest.mark.parametrize("form", ["text", "binary"])
def test_only_the_vocabularys_vectors_are_kept_in_memory(tmp_path, form):
    vectors = np.ones((2000 if form == "text" else 20_000, 300), np.float32)
    words = [f"word{number}" for number in range(len(vectors))]
    path = tmp_path / "vectors.txt" if form == "text" else tmp_path / "vectors.bin"
    path.write_bytes(text(words, vectors) if form == "text" else binary(words, vectors))
    vocabulary = Vocabulary(words[:: len(words) // 20])
    tracemalloc.start()
    try:
        _, matched = read_vectors(path, vocabulary, 0)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert matched == 20
    assert peak < vectors.nbytes / 3

"""Streams word vectors from word2vec's text or binary format, or from GloVe's.

word2vec's files start with a header line: the number of vectors and their size. GloVe's have none.
In text, each line is a word and its numbers. In binary, each word is followed by a space and its
numbers as little-endian float32.
"""

import codecs
import itertools
import re
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from fastrec.data import DataError
from fastrec.data.io.files import open_binary
from fastrec.data.messages import plural

# These two limits bound the memory that a damaged file can take.
MAX_SIZE = 1 << 16  # numbers in a vector
_MAX_RECORD_BYTES = 64 * MAX_SIZE
_SAMPLE_BYTES = 1 << 16  # the start of the file, from which its format is detected
_CHUNK_BYTES = 1 << 20

_FASTTEXT_SIGNATURE = (793712314).to_bytes(4, "little")
_HEADER = re.compile(rb"\s*(\d{1,18})[ \t]+(\d{1,18})[ \t\r]*\n")
_NOT_TEXT = re.compile(r"[\x00-\x08\x0e-\x1f\ufffd]")
_FRACTION = re.compile(rb"[-+]?\d*\.\d+([eE][-+]?\d+)?")
_NO_VECTORS = "line 1 has neither their count and size, nor a word and its numbers"

Record = tuple[bytes, np.ndarray]


def stream_vectors(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Yields each word and its float32 vector, in the file's order. There is at least one."""
    with open_binary(path) as file:
        sample = _read_sample(file)
        if sample.startswith(_FASTTEXT_SIGNATURE):
            raise DataError(f"{path} is a fastText model; give its vectors, {_vec_name(path)}")
        try:
            for word, vector in _records(file, sample):
                yield word.decode(errors="replace"), vector
        except DataError:
            raise
        except ValueError as error:
            raise unreadable(path, str(error)) from None


def unreadable(path: Path, why: str) -> DataError:
    return DataError(f"{path} cannot be read as word2vec or GloVe vectors: {why}")


def _vec_name(path: Path) -> str:
    """Returns the name of the text file that fastText writes beside a model."""
    name, replaced = re.subn(r"\.bin(?=(\.\w+)?$)", ".vec", path.name)
    return name if replaced else f"{path.stem}.vec"


def _read_sample(file: IO[bytes]) -> bytes:
    """Returns the first bytes, and leaves the file at its start, past any byte order mark."""
    sample = file.read(_SAMPLE_BYTES)
    if b"\0" not in sample:  # it may be text, so complete its last line
        sample += file.readline(_MAX_RECORD_BYTES)
    start = len(codecs.BOM_UTF8) if sample.startswith(codecs.BOM_UTF8) else 0
    file.seek(start)
    return sample[start:]


def _records(file: IO[bytes], sample: bytes) -> Iterator[Record]:
    header = _HEADER.match(sample)
    if header:
        file.read(header.end())
        yield from _word2vec_records(file, header, sample[header.end() :])
        return
    if b"\0" in sample:
        raise ValueError(
            "it is neither UTF-8 text nor word2vec's binary format; for a fastText model, give "
            "its .vec file"
        )
    if b"\r" in sample.rstrip() and b"\n" not in sample:
        raise ValueError("its lines end in carriage returns alone; save it with line feeds")
    # A word may itself end in a number, so the size is the one that most lines have.
    sizes = [_count_numbers(line) for line in sample.split(b"\n") if line.strip()]
    size = statistics.mode(sizes or [0])
    if not size:
        raise ValueError(_NO_VECTORS)
    yield from _text_records(file, size, first_line=1, expected=f"other lines have {size:,}")


def _word2vec_records(file: IO[bytes], header: re.Match[bytes], sample: bytes) -> Iterator[Record]:
    count, size = map(int, header.groups())
    if not count or not size:
        raise ValueError(_NO_VECTORS)
    claim = f"line 1 claims {count:,} of size {size:,}"
    if size > MAX_SIZE:
        raise ValueError(f"{claim}; the size may be {MAX_SIZE:,} at most")
    if _is_text(sample, size):
        records = _text_records(file, size, header[0].count(b"\n") + 1, expected=claim)
    else:
        records = _binary_records(file, size)
    found = 0
    for record in itertools.islice(records, count):
        found += 1
        yield record
    if found < count:
        raise ValueError(f"{claim}, but it ends after {plural(found, 'vector')}")


def _is_text(sample: bytes, size: int) -> bool:
    """Tells whether the first line is a word and its numbers, or all of the sample is plain text.

    The first test admits words in any encoding. The second gets a damaged line reported as such.
    """
    first_line = sample.lstrip().partition(b"\n")[0]
    if _count_numbers(first_line) >= size:
        return True
    return not _NOT_TEXT.search(sample.decode(errors="replace"))


def _is_number(text: bytes) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _count_numbers(line: bytes) -> int:
    """Counts the numbers at the line's end. Its first token is a word, even if it is a number."""
    return len(list(itertools.takewhile(_is_number, reversed(line.split()[1:]))))


def _text_records(file: IO[bytes], size: int, first_line: int, expected: str) -> Iterator[Record]:
    lines = iter(lambda: file.readline(_MAX_RECORD_BYTES), b"")
    for number, line in enumerate(lines, first_line):
        if line.isspace():
            continue
        try:
            record = _parse_line(line, size)
        except ValueError:
            found = plural(_count_numbers(line), "number")
            raise ValueError(f"line {number:,} ends with {found}, but {expected}") from None
        yield record


def _parse_line(line: bytes, size: int) -> Record:
    """Splits off the last `size` tokens as the vector. The rest is the word, spaces included."""
    parts = line.rsplit(None, size)
    if len(parts) == size and line.startswith((b" ", b"\t")):  # the word itself is white space
        parts.insert(0, b"")
    word, numbers = parts[0].strip(), parts[1:]
    word_parts = word.split()
    # "route 66" is a word, but "good 0.25" is a word with one number too many.
    has_extra_number = len(word_parts) > 1 and _FRACTION.fullmatch(word_parts[-1])
    if len(numbers) != size or has_extra_number:
        raise ValueError
    return word, np.fromiter(map(float, numbers), np.float32, size)


def _binary_records(file: IO[bytes], size: int) -> Iterator[Record]:
    buffer, start = b"", 0
    while len(buffer) - start < _MAX_RECORD_BYTES and (chunk := file.read(_CHUNK_BYTES)):
        buffer, start = buffer[start:] + chunk, 0
        while (space := buffer.find(b" ", start)) >= 0:
            end = space + 1 + 4 * size
            if end > len(buffer):
                break
            word = buffer[start:space].lstrip(b"\n")  # some writers end each vector with a newline
            yield word, np.frombuffer(buffer, "<f4", size, space + 1)
            start = end

"""Decodes a text file, and reads it in large chunks that end where a line does."""

import contextlib
import io
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from fastrec.data import DataError
from fastrec.data.messages import spell_option

CHUNK_CHARS = 1 << 24
MAX_LINE_CHARS = 1 << 24
HEAD_LINES = 50  # the format is detected from these, and the header must be among them
_DECODE_CHARS = 1 << 18  # decoded at a time, so that they stay in the cache


class TextReader:
    """Reads a text file and counts its lines. Every kind of line end arrives as `\\n`."""

    def __init__(self, path: Path, file: IO[str]) -> None:
        self.path = path
        self.line_number = 1  # of the next line to be read
        self.head: list[str] = []  # a look ahead at the first lines, which consumes none
        while len(self.head) < HEAD_LINES and (line := file.readline(MAX_LINE_CHARS)):
            self.head.append(line if self.head else line.removeprefix("\ufeff"))
            if not line.endswith("\n"):
                break
        self._unread_head = io.StringIO("".join(self.head))
        self._file = file

    def read(self, size: int | None = None) -> str:
        """Reads about `size` characters, and on to the end of the line if that is not too far."""
        full_reads, remainder = divmod(size or CHUNK_CHARS, _DECODE_CHARS)
        parts = [self._unread_head.read()]
        parts += [self._file.read(_DECODE_CHARS) for _ in range(full_reads)]
        parts.append(self._file.read(remainder))
        parts = [part for part in parts if part]
        if parts and not parts[-1].endswith("\n"):
            parts[-1] += self._file.readline(MAX_LINE_CHARS)
        chunk = "".join(parts)
        self.line_number += chunk.count("\n")
        if chunk and not chunk.endswith("\n"):
            self.line_number += 1
        return chunk

    def readline(self) -> str:
        line = self._unread_head.readline() or self._file.readline(MAX_LINE_CHARS)
        self._check_length(line, self.line_number)
        if line:
            self.line_number += 1
        return line

    def read_through_nonblank_line(self) -> str:
        """Reads up to and including the next line that is not blank. Returns "" if none is left."""
        lines = []
        while line := self.readline():
            lines.append(line)
            if not is_blank(line):
                return "".join(lines)
        return ""

    def chunks(self, size: int | None = None) -> Iterator[tuple[int, str]]:
        """Yields the number of each chunk's first line, and its text without the last line end.

        Blank lines at the end of the file are left out.
        """
        for number, line in enumerate(self.head, 1):
            self._check_length(line, number)
        while True:
            first_line = self.line_number
            chunk = self.read(size)
            if not chunk:
                return
            self._check_length(last_line(chunk), self.line_number - 1)
            if is_blank(last_line(chunk)):
                more = self.read_through_nonblank_line()
                chunk = chunk + more if more else chunk.rstrip(" \n")
            if chunk:
                yield first_line, chunk.removesuffix("\n")

    def line_error(self, line_number: int, problem: str) -> DataError:
        return DataError(f"{self.path}: line {line_number} {problem}")

    def _check_length(self, line: str, line_number: int) -> None:
        if len(line) >= MAX_LINE_CHARS:
            raise self.line_error(line_number, f"is over {MAX_LINE_CHARS:,} characters long")


def is_blank(line: str) -> bool:
    """Tells whether the line has only spaces. Tabs count, since they may separate empty cells."""
    return not line.strip(" \n")


def last_line(chunk: str) -> str:
    return chunk[chunk.rfind("\n", 0, -1) + 1 :]


@contextlib.contextmanager
def open_text(path: Path, file: IO[bytes], encoding: str | None) -> Iterator[TextReader]:
    """Decodes `file`, and turns a decoding error within the `with` block into a `DataError`."""
    encoding = encoding or "UTF-8"
    wrong_encoding = DataError(
        f"{path} is not text in {encoding}; name its encoding with {spell_option('encoding')}, "
        "such as cp1252 or utf-16"
    )
    try:
        text = TextReader(path, io.TextIOWrapper(file, encoding=encoding))
        if text.head and "\0" in text.head[0]:
            raise wrong_encoding
        yield text
    except UnicodeError:
        raise wrong_encoding from None

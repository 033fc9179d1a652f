"""A text file in pieces that end where a line does."""

import contextlib
import io
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from fastrec.data import DataError
from fastrec.data.messages import option

PIECE = 1 << 24  # characters at a time
_READ_SIZE = 1 << 18  # characters that are decoded at a time, so that they stay in the cache
LONGEST_LINE = 1 << 24
HEAD_LINES = 50  # which show the format, and in which the header must come


class Text:
    """Every kind of line end arrives as `\\n`.

    `head` has the first lines, which are still to be read. `line` is the number of the next line.
    """

    def __init__(self, path: Path, file: IO[str]) -> None:
        self.path, self._file, self.line = path, file, 1
        self.head: list[str] = []
        while len(self.head) < HEAD_LINES and (line := file.readline(LONGEST_LINE)):
            self.head.append(line if self.head else line.removeprefix("\ufeff"))
            if not line.endswith("\n"):
                break
        self._ahead = io.StringIO("".join(self.head))

    def read(self, size: int | None = None) -> str:
        """About `size` characters, up to the end of a line if that is not too far."""
        whole, rest = divmod(size or PIECE, _READ_SIZE)
        parts = [self._ahead.read(), *map(self._file.read, [_READ_SIZE] * whole + [rest])]
        parts = list(filter(None, parts))
        if parts and not parts[-1].endswith("\n"):
            parts[-1] += self._file.readline(LONGEST_LINE)
        piece = "".join(parts)
        self.line += piece.count("\n") + (piece[-1:] not in ("", "\n"))
        return piece

    def readline(self) -> str:
        line = self._ahead.readline() or self._file.readline(LONGEST_LINE)
        self._check_length(line, self.line)
        self.line += bool(line)
        return line

    def through_next_filled_line(self) -> str:
        """The lines up to the next that is not blank; or nothing, if all the rest are blank."""
        lines = []
        while line := self.readline():
            lines.append(line)
            if not is_blank(line):
                return "".join(lines)
        return ""

    def pieces(self, size: int | None = None) -> Iterator[tuple[int, str]]:
        """Each piece with the number of its first line, and without its last line end.

        Blank lines at the end of the file are left out.
        """
        for number, line in enumerate(self.head, 1):
            self._check_length(line, number)
        while True:
            first, piece = self.line, self.read(size)
            if not piece:
                return
            self._check_length(last_line(piece), self.line - 1)
            if is_blank(last_line(piece)):
                more = self.through_next_filled_line()
                piece = piece + more if more else piece.rstrip(" \n")
            if piece:
                yield first, piece.removesuffix("\n")

    def error(self, line: int, problem: str) -> DataError:
        return DataError(f"{self.path}: line {line} {problem}")

    def _check_length(self, line: str, number: int) -> None:
        if len(line) >= LONGEST_LINE:
            raise self.error(number, f"is over {LONGEST_LINE:,} characters long")


def is_blank(line: str) -> bool:
    """Tabs are not blank, since they may separate empty cells."""
    return not line.strip(" \n")


def last_line(piece: str) -> str:
    return piece[piece.rfind("\n", 0, -1) + 1 :]


@contextlib.contextmanager
def open_text(path: Path, file: IO[bytes], encoding: str | None) -> Iterator[Text]:
    encoding = encoding or "UTF-8"
    wrong = DataError(
        f"{path} is not text in {encoding}; name its encoding with {option('encoding')}, such as "
        "cp1252 or utf-16"
    )
    try:
        text = Text(path, io.TextIOWrapper(file, encoding=encoding))
        if text.head and "\0" in text.head[0]:
            raise wrong
        yield text
    except UnicodeError:
        raise wrong from None

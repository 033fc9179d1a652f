"""A text file, compressed or not, in pieces that end where a line does."""

import contextlib
import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from fastrec.data import DataError

PIECE = 1 << 24  # characters at a time
LONGEST_LINE = 1 << 24


class Text:
    """Every kind of line end arrives as `\\n`. `line` is the number of the next line."""

    def __init__(self, path: Path, file: IO[str]) -> None:
        self.path, self._file, self.line = path, file, 1
        self._ahead = io.StringIO()

    def peek(self, count: int) -> list[str]:
        """The first lines, which stay to be read."""
        lines = [line for _ in range(count) if (line := self.readline())]
        self._ahead, self.line = io.StringIO("".join(lines)), 1
        return lines

    def readline(self) -> str:
        line = self._ahead.readline() or self._file.readline(LONGEST_LINE)
        if len(line) >= LONGEST_LINE:
            raise self.error(self.line, f"is over {LONGEST_LINE:,} characters long")
        self.line += bool(line)
        return line

    def pieces(self, size: int | None = None) -> Iterator[tuple[int, str]]:
        """Each with the number of its first line, and without its last line end."""
        while piece := self._ahead.read() + self._file.read(size or PIECE):
            first = self.line
            self.line += piece.count("\n")
            if not piece.endswith("\n"):
                end = self.readline()
                self.line += not end
                piece += end
            yield first, piece.removesuffix("\n")

    def error(self, line: int, problem: str) -> DataError:
        return DataError(f"{self.path}: line {line} {problem}")


@contextlib.contextmanager
def open_text(path: Path) -> Iterator[Text]:
    try:
        with io.TextIOWrapper(_open(path), encoding="utf-8-sig") as file:
            yield Text(path, file)
    except UnicodeError as error:
        raise DataError(f"{path} is not text in UTF-8; save it as that ({error})") from None
    except (OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(f"{path} cannot be read: {error}") from None


def _open(path: Path) -> Any:
    suffix = path.suffix.lower()
    if suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
            if len(names) != 1:
                raise DataError(f"{path} holds {len(names)} files; expected one")
            try:
                return archive.open(names[0])
            except RuntimeError as error:  # a password, or a method such as Windows' Deflate64
                raise DataError(f"{path} cannot be read: {error}; unpack it first") from None
    if suffix == ".xz":
        return lzma.open(path)
    codec = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}.get(suffix)
    return pa.input_stream(str(path.resolve()), codec) if codec else path.open("rb")

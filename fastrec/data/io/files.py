"""Finds the files that a path stands for, and opens them decompressed."""

import contextlib
import glob
import io
import os
import re
import shutil
import sys
import tempfile
import urllib.parse
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from fastrec.data import DataError

STANDARD_INPUT = Path("-")

# The magic bytes of each compressed format, and smart_open's name for it.
_COMPRESSIONS = {
    rb"\x1f\x8b": ".gz",
    rb"BZh[1-9](1AY&SY|\x17rE8P)": ".bz2",
    rb"\xfd7zXZ": ".xz",
    rb"\x28\xb5\x2f\xfd": ".zst",
    rb"\x04\x22\x4d\x18": ".lz4",
}


def find_files(name: str | os.PathLike) -> list[Path]:
    """Returns a file or pipe itself, a folder's files, or the matches of a glob like `*.csv`."""
    path = Path(name)
    if path.is_dir():
        # Spark and Hadoop leave markers and checksums, such as _SUCCESS, beside their parts.
        found = [
            file
            for file in sorted(path.rglob("*"), key=natural_order)
            if file.is_file()
            and not any(part.startswith(("_", ".")) for part in file.relative_to(path).parts)
        ]
        if not found:
            raise DataError(f"the folder {path} has no data files")
        return found
    if path == STANDARD_INPUT or path.exists():
        return [path]
    matches = sorted(glob.glob(os.fspath(name), recursive=True), key=natural_order)
    if not matches:
        raise DataError(f"{path} is not a file")
    return list(dict.fromkeys(file for match in matches for file in find_files(match)))


def natural_order(name: object) -> str:
    """Returns a sort key that puts part-2 before part-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), str(name))


def partition_values(given_path: Path, file: Path) -> dict[str, str]:
    """Returns the columns in Hive-style subfolders of `given_path`, like `day=2024-01-31`."""
    # A glob does not exist itself, so its root is the nearest folder that does.
    root = next(path for path in (given_path, *given_path.parents) if path.exists())
    values = {}
    for subfolder in file.parent.parts[len(root.parts) :]:
        name, equals_sign, value = urllib.parse.unquote(subfolder).partition("=")
        if equals_sign:
            values[name] = value.replace("__HIVE_DEFAULT_PARTITION__", "")
    return values


@contextlib.contextmanager
def open_binary(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file as a seekable stream, decompressed as its magic bytes say."""
    with contextlib.ExitStack() as stack:
        with _as_data_error(path):
            file = (
                sys.stdin.buffer if path == STANDARD_INPUT else stack.enter_context(path.open("rb"))
            )
            if path == STANDARD_INPUT or not file.seekable():
                copy = stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(file, copy)
                file = copy
            file.seek(0)
            magic = file.read(10)
            file.seek(0)
            if magic.startswith(b"PK\x03\x04"):
                file = stack.enter_context(_open_only_member(path, zipfile.ZipFile(file)))
            for signature, compression in _COMPRESSIONS.items():
                if re.match(signature, magic):
                    # Only compressed files need smart_open.
                    from smart_open.compression import compression_wrapper

                    file = stack.enter_context(compression_wrapper(file, "rb", compression))
        yield io.BufferedReader(_CheckedReader(path, file))


def _open_only_member(path: Path, archive: zipfile.ZipFile) -> IO[bytes]:
    names = [
        name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name
    ]
    if "xl/workbook.xml" in names:
        raise DataError(f"{path} is an Excel workbook; save the sheet as CSV")
    if len(names) != 1:
        raise DataError(f"{path} is an archive of {len(names)} files; unpack it, and name one")
    return archive.open(names[0])


@contextlib.contextmanager
def _as_data_error(path: Path) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except Exception as error:  # each decompressor has exceptions of its own
        raise DataError(f"{path} cannot be read: {error}") from None


class _CheckedReader(io.RawIOBase):
    """Raises `DataError` when a read fails, as it does on a download that was cut off."""

    def __init__(self, path: Path, file: Any) -> None:
        self._path, self._file = path, file

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with _as_data_error(self._path):
            return self._file.readinto(buffer)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        with _as_data_error(self._path):
            return self._file.seek(offset, whence)

"""Tells fastrec's own files from the user's. A name alone never makes a file fastrec's."""

import contextlib
import os
import re
import struct
import sys
from collections.abc import Iterable
from pathlib import Path

from fastrec.train.checkpoint.manifest import MANIFEST, read_manifest

HISTORY, CURVE = "history.csv", "learning-curve.png"
TOP_LEVEL_FILES = (MANIFEST, HISTORY, CURVE)
CURVE_SOFTWARE = "fastrec"  # the learning curve's PNG metadata names this as its maker

_HISTORY_HEADER = re.compile(rb"epoch(,training_\w+(,validation_\w+)+,seconds)?")
_HISTORY_SCORES = rb"(,([-+.e\d]*|nan|inf))+"
# fastrec 0.1.0 left Matplotlib's name in the metadata, and drew at these sizes in pixels.
_UNMARKED_CURVE_SIZES = [(600, 432), (1080, 432)]


def is_foreign(path: Path) -> bool:
    """Returns whether this path, one of `TOP_LEVEL_FILES`, holds what fastrec did not write.

    fastrec makes no links, and writes a history or a learning curve only beside a model.
    """
    if not os.path.lexists(path):
        return False
    if path.is_symlink() or not path.is_file() or read_manifest(path.parent) is None:
        return True
    if path.name == HISTORY:
        return not _is_history(path)
    if path.name == CURVE:
        return not _is_curve(path)
    return False


def _is_history(path: Path) -> bool:
    """Returns whether the file has fastrec's header, then only the scores of epochs 1, 2, 3..."""
    with path.open("rb") as file:
        lines = (line.rstrip(b"\r\n") for line in file)
        if not _HISTORY_HEADER.fullmatch(next(lines, b"")):
            return False
        return all(
            re.fullmatch(b"%d" % epoch + _HISTORY_SCORES, line)
            for epoch, line in enumerate(lines, 1)
        )


def _is_curve(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(256)
    if b"tEXtSoftware\0" + CURVE_SOFTWARE.encode() in start:
        return True
    if b"tEXtSoftware\0Matplotlib" in start:
        width_and_height = struct.unpack(">II", start[16:24])
        return width_and_height in _UNMARKED_CURVE_SIZES
    return False


def model_files(folder: Path) -> list[Path]:
    """Returns the paths that belong to the model in this folder, or none if it holds no model."""
    manifest = read_manifest(folder)
    if manifest is None:
        return []
    saved = [folder / manifest.save / name for name in manifest.checksums]
    return [folder / name for name in TOP_LEVEL_FILES] + saved


def is_among(file: os.stat_result, paths: Iterable[Path]) -> bool:
    """Returns whether a path leads to this file, by any name or link. `-` is standard input."""
    for path in paths:
        with contextlib.suppress(OSError):
            other = os.fstat(sys.stdin.fileno()) if str(path) == "-" else path.stat()
            if os.path.samestat(file, other):
                return True
    return False

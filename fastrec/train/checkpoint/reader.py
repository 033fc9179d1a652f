"""Reads a saved model. This takes no lock and writes nothing."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError

from fastrec.train.checkpoint.manifest import (
    MANIFEST,
    VERSION,
    Manifest,
    ModelError,
    checksum,
    manifest_bytes,
)
from fastrec.train.checkpoint.migration import migrate


@dataclass(frozen=True)
class Checkpoint:
    """The contents of a saved model's `files`, by their names without the suffix."""

    path: Path
    files: dict[str, Any]

    @property
    def config(self) -> dict[str, Any]:
        return self.files["config"]

    @contextlib.contextmanager
    def reporting_damage(self) -> Iterator[None]:
        """Reports the model as damaged if the block fails on the files' contents."""
        try:
            yield
        except (LookupError, TypeError, ValueError, RuntimeError, AttributeError) as error:
            raise _damaged(self.path, f"its parts do not fit together ({error!r:.300})") from None


def _damaged(path: Path, why: str) -> ModelError:
    return ModelError(f"the model in {path} is damaged: {why}")


def read(path: Path, skip: tuple[str, ...] = ()) -> Checkpoint:
    """Verifies every file's checksum, and reads all but the tensor files named in `skip`."""
    while True:
        text = None
        try:
            text = manifest_bytes(path)
            if text is None:
                raise ModelError(f"{path} is not a saved model: it has no {MANIFEST}")
            manifest = _supported_manifest(path, text)
            checkpoint = Checkpoint(path, _read_files(path, manifest, skip))
            with checkpoint.reporting_damage():
                migrate(checkpoint.files, manifest.version)
            return checkpoint
        except (OSError, SafetensorError, RuntimeError) as error:
            # If the manifest has changed, a run has just saved a new checkpoint, so read that.
            if text is None or manifest_bytes(path) == text:
                raise _damaged(path, str(error)) from None


def _supported_manifest(path: Path, text: bytes) -> Manifest:
    manifest = Manifest.parse(text)
    if manifest is None:
        raise _damaged(path, f"{MANIFEST} is not as fastrec writes it")
    if manifest.version > VERSION:
        raise ModelError(
            f"the model in {path} has format version {manifest.version}, newer than this "
            f"fastrec's {VERSION}; upgrade fastrec"
        )
    return manifest


def _read_files(path: Path, manifest: Manifest, skip: tuple[str, ...]) -> dict[str, Any]:
    files: dict[str, Any] = {}
    for name, expected in manifest.checksums.items():
        file = path / manifest.save / name
        if checksum(file) != expected:
            raise _damaged(path, f"{manifest.save}/{name} does not match its checksum")
        if file.suffix == ".json":
            try:
                files[file.stem] = json.loads(file.read_bytes())
            except ValueError:
                raise _damaged(path, f"{manifest.save}/{name} is not JSON") from None
        elif file.stem not in skip:
            files[file.stem] = safetensors.torch.load_file(file)
    return files

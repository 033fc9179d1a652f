"""A saved model's folder, as docs/format.md describes it.

Each save goes into a new subfolder, and counts from the moment that `model.json` is replaced by one
that names it. Whenever the process dies, that file names a whole save.
"""

import contextlib
import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

FORMAT, VERSION = "fastrec model", 1
MANIFEST = "model.json"
_SAVE = re.compile(r"fastrec-save-\d+")
_FILE = re.compile(r"[a-z]+\.(json|safetensors)")


class ModelError(ValueError):
    """A model cannot be loaded or saved. The message says why."""


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """What is written takes the file's place whole, or not at all."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _checksum(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while piece := file.read(1 << 20):
            digest.update(piece)
    return digest.hexdigest()


def _manifest(path: Path) -> bytes | None:
    return (path / MANIFEST).read_bytes() if (path / MANIFEST).is_file() else None


class Writer:
    """Saves to `path` again and again, unless something else has saved there in between."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self.explained():
            self._seen = _manifest(path)
            above = next(p for p in (path.resolve(), *path.resolve().parents) if p.exists())
        if not above.is_dir() or not os.access(above, os.W_OK):
            raise ModelError(f"cannot save to {path}: {above} is not a folder that may be written")

    @contextlib.contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, SafetensorError) as error:
            kept = "; the last save is still there" if os.path.exists(self.path / MANIFEST) else ""
            raise ModelError(f"cannot save to {self.path}: {error}{kept}") from None

    def write(self, contents: Mapping[str, Any]) -> None:
        """File names, each with its tensors if it is a `.safetensors`, or else its JSON value."""
        with self.explained():
            if _manifest(self.path) != self._seen:
                raise ModelError(f"cannot save to {self.path}: another run has saved there")
            final = root = self.path.resolve()
            if not final.exists():  # a new folder appears with its first save in it
                root = final.with_name(f".{final.name}.partial")
            stale = [path for path in root.glob("*") if _SAVE.fullmatch(path.name)]
            number = max((int(path.name.rpartition("-")[2]) for path in stale), default=0)
            save = root / f"fastrec-save-{number + 1}"
            try:
                self._fill(save, contents)
            except BaseException:
                if f'"{save.name}"'.encode() not in (_manifest(final) or b""):
                    shutil.rmtree(save if root == final else root, ignore_errors=True)
                raise
            if root != final:
                root.rename(final)
                _sync(final.parent)
            self._seen = _manifest(final)
            for path in stale:
                shutil.rmtree(final / path.name, ignore_errors=True)

    def _fill(self, save: Path, contents: Mapping[str, Any]) -> None:
        save.mkdir(parents=True)
        for name, content in contents.items():
            if name.endswith(".json"):
                (save / name).write_text(json.dumps(content))
            else:
                safetensors.torch.save_file(_apart(content), save / name)
                (save / name).chmod(save.stat().st_mode & 0o666)
            _sync(save / name)
        _sync(save)
        _sync(save.parent)
        files = {name: _checksum(save / name) for name in contents}
        manifest = {"format": FORMAT, "version": VERSION, "save": save.name, "sha256": files}
        with replacing(save.parent / MANIFEST) as file:
            file.write(json.dumps(manifest, indent=2).encode())
        _sync(save.parent)


def _apart(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """safetensors wants no two to share memory, as DeepCoNN's towers share their word vectors."""
    found, seen = {}, set()
    for name, tensor in tensors.items():
        place = tensor.untyped_storage().data_ptr()
        found[name] = tensor.detach().to("cpu", copy=place in seen).contiguous()
        seen.add(place)
    return found


@dataclass(frozen=True)
class Saved:
    """A save's files by their stems."""

    path: Path
    files: dict[str, Any]

    @property
    def config(self) -> dict[str, Any]:
        return self.files["config"]

    @contextlib.contextmanager
    def trusted(self) -> Iterator[None]:
        """Around code that takes the files' contents to fit together."""
        try:
            yield
        except (LookupError, TypeError, ValueError, RuntimeError, AttributeError) as error:
            raise _damaged(self.path, f"its parts do not fit together ({error!r:.300})") from None


def _damaged(path: Path, why: str) -> ModelError:
    return ModelError(f"the model in {path} is damaged: {why}")


def read(path: Path, skip: tuple[str, ...] = ()) -> Saved:
    """Checks every file, and reads all but those whose stems are in `skip`."""
    while True:
        manifest = None
        try:
            if (manifest := _manifest(path)) is None:
                raise ModelError(f"{path} is not a saved model: it has no {MANIFEST}")
            return Saved(path, _read(path, manifest, skip))
        except (OSError, SafetensorError, RuntimeError) as error:
            if manifest is None or _manifest(path) == manifest:  # else a run has just saved anew
                raise _damaged(path, str(error)) from None


def _read(path: Path, text: bytes, skip: tuple[str, ...]) -> dict[str, Any]:
    try:
        manifest = json.loads(text)
        if manifest["format"] != FORMAT:
            raise ValueError
        newer = manifest["version"] > VERSION
        if not newer:
            save, checksums = manifest["save"], dict(manifest["sha256"])
            named = _SAVE.fullmatch(save) and all(map(_FILE.fullmatch, checksums))
            if manifest["version"] < 1 or not named or "config.json" not in checksums:
                raise ValueError
    except (ValueError, LookupError, TypeError):
        raise _damaged(path, f"{MANIFEST} is not as fastrec writes it") from None
    if newer:
        raise ModelError(
            f"the model in {path} has format version {manifest['version']}, newer than this "
            f"fastrec's {VERSION}; upgrade fastrec"
        )
    files: dict[str, Any] = {}
    for name, checksum in checksums.items():
        file = path / save / name
        if _checksum(file) != checksum:
            raise _damaged(path, f"{save}/{name} does not match its checksum")
        if file.suffix == ".json":
            try:
                files[file.stem] = json.loads(file.read_bytes())
            except ValueError:
                raise _damaged(path, f"{save}/{name} is not JSON") from None
        elif file.stem not in skip:
            files[file.stem] = safetensors.torch.load_file(file)
    return files

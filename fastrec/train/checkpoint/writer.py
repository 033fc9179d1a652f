"""Writes a run's checkpoints to a model's folder, which it locks for the life of the run.

Each checkpoint goes into a new subfolder, `fastrec-save-N`, and is committed when `model.json` is
replaced by one that names it. Whenever the process dies, that file names a complete checkpoint. A
journal, written before each one, tells the next run which leftover is fastrec's to remove.
"""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from fastrec.data.messages import spell_option
from fastrec.train.checkpoint.lock import FolderInUse, FolderLock, remove_if_empty
from fastrec.train.checkpoint.manifest import (
    MANIFEST,
    SAVE_NAME,
    Manifest,
    ModelError,
    checksum,
    manifest_bytes,
    read_manifest,
)
from fastrec.train.checkpoint.ownership import TOP_LEVEL_FILES, is_among, is_foreign, model_files


class Writer:
    """A context manager that writes checkpoints to `path`, and replaces only fastrec's files.

    Entering it raises `ModelError` if another run is using the folder, or if saving would replace
    one of the run's `inputs` or any other file of the user's.
    """

    def __init__(self, path: Path, inputs: Sequence[Path] = ()) -> None:
        self.path, self._inputs = path, inputs
        self._last_written: Manifest | None = None

    def __enter__(self) -> "Writer":
        with self._as_model_error(), contextlib.ExitStack() as on_error:
            self._lock = FolderLock(self.path)
            on_error.callback(self._lock.release)
            self._clean_up()
            self._check_ownership()
            self._expected_manifest = manifest_bytes(self._lock.root)
            on_error.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    @contextlib.contextmanager
    def _as_model_error(self) -> Iterator[None]:
        try:
            yield
        except FolderInUse:
            raise ModelError(
                f"another run is using {self.path}; wait for it to end, or give "
                f"{spell_option('out')} another folder"
            ) from None
        except (OSError, SafetensorError) as error:
            has_model = os.path.exists(self.path / MANIFEST)
            kept = "; the last checkpoint is still there" if has_model else ""
            raise ModelError(f"cannot save to {self.path}: {error}{kept}") from None

    def _check_ownership(self) -> None:
        root, advice = self._lock.root, f"move it, or give {spell_option('out')} another folder"
        for name in TOP_LEVEL_FILES:
            if is_foreign(root / name):
                raise ModelError(
                    f"{self.path} already has a {name} that is not part of a fastrec model, and "
                    f"fastrec replaces only its own files; {advice}"
                )
        for file in model_files(root):
            if file.exists() and is_among(file.stat(), self._inputs):
                raise ModelError(
                    f"{self.path / file.relative_to(root)} is an input of this run, and saving "
                    f"would replace it; {advice}"
                )

    def write(self, contents: Mapping[str, Any]) -> None:
        """Saves files by name: tensors for a `.safetensors`, and any JSON value for a `.json`."""
        with self._as_model_error():
            self._lock.enter_if_created()
            root = self._lock.root
            if manifest_bytes(root) != self._expected_manifest or not self._lock.is_held():
                raise ModelError(
                    f"cannot save to {self.path}: it was changed during this run, or another run "
                    "has saved there"
                )
            try:
                save = self._begin_save()
                manifest = Manifest(save.name, _write_files(save, contents))
                self._replace(root / MANIFEST, manifest.text().encode())
            finally:
                self._clean_up()
            self._last_written, self._expected_manifest = manifest, manifest_bytes(root)
            self._lock.publish()
            if self._lock.root != root:
                _fsync(root.parent)

    def update(self, name: str, content: bytes | None) -> None:
        """Replaces the history or the learning curve, or removes it if `content` is None.

        Does nothing if a file of the user's has taken its place during the run.
        """
        path = self._lock.root / name
        with self._as_model_error():
            if is_foreign(path):
                return
            if content is None:
                path.unlink(missing_ok=True)
            else:
                self._replace(path, content)

    @property
    def _journal(self) -> Path:
        return self._lock.work_folder / "journal.json"

    @property
    def _temporary(self) -> Path:
        return self._lock.work_folder / "partial"

    def _replace(self, path: Path, content: bytes) -> None:
        """Replaces a file atomically and durably."""
        try:
            self._temporary.write_bytes(content)
            _fsync(self._temporary)
            self._temporary.replace(path)
        finally:
            self._temporary.unlink(missing_ok=True)
        _fsync(path.parent)

    def _begin_save(self) -> Path:
        """Makes a subfolder with an unused name, and journals it and the current checkpoint."""
        root = self._lock.root
        numbers = [int(match[1]) for match in map(SAVE_NAME.fullmatch, os.listdir(root)) if match]
        save, old = root / f"fastrec-save-{max(numbers, default=0) + 1}", read_manifest(root)
        journal = {"new_save": save.name, "old_manifest": old and old.text()}
        self._replace(self._journal, json.dumps(journal).encode())
        try:
            save.mkdir()
        except OSError:
            self._journal.unlink()  # whatever has that name is not this run's to remove
            raise
        return save

    def _clean_up(self) -> None:
        """Removes the old checkpoint if the journal's new one was committed, or else the new."""
        root = self._lock.root
        self._temporary.unlink(missing_ok=True)
        if not self._journal.exists():
            return
        journal = json.loads(self._journal.read_bytes())
        old, current = Manifest.parse(journal["old_manifest"]), read_manifest(root)
        if current and current.save == journal["new_save"]:
            if old and old.save:
                self._remove_save(old)
        elif current == old and SAVE_NAME.fullmatch(journal["new_save"]):
            shutil.rmtree(root / journal["new_save"], ignore_errors=True)
        self._journal.unlink()

    def _remove_save(self, manifest: Manifest) -> None:
        """Removes a checkpoint's files, except links and files that were added or changed."""
        save = self._lock.root / manifest.save
        if save.is_symlink():
            return
        just_written = manifest == self._last_written  # then no checksum is needed
        for name, expected in manifest.checksums.items():
            file = save / name
            with contextlib.suppress(OSError):
                if not file.is_symlink() and (just_written or checksum(file) == expected):
                    file.unlink()
        remove_if_empty(save)


def _write_files(save: Path, contents: Mapping[str, Any]) -> dict[str, str]:
    """Writes the files, flushes them to disk, and returns their checksums."""
    for name, content in contents.items():
        if name.endswith(".json"):
            (save / name).write_text(json.dumps(content))
        else:
            safetensors.torch.save_file(_unshared(content), save / name)
            (save / name).chmod(save.stat().st_mode & 0o666)
        _fsync(save / name)
    _fsync(save)
    _fsync(save.parent)
    return {name: checksum(save / name) for name in contents}


def _unshared(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Copies tensors that share memory, as DeepCoNN's word vectors do. safetensors refuses them."""
    unshared, seen = {}, set()
    for name, tensor in tensors.items():
        address = tensor.untyped_storage().data_ptr()
        unshared[name] = tensor.detach().to("cpu", copy=address in seen).contiguous()
        seen.add(address)
    return unshared


def _fsync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)

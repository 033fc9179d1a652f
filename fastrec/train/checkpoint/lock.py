"""The lock that lets only one run at a time write to a model's folder.

The lock file is inside the folder, so every path to the folder finds it and the parent need not be
writable. A folder that does not exist yet is prepared in a hidden staging folder beside it. The
first checkpoint renames that into place, and the lock file moves with it.

The operating system releases the lock when its process dies, so a leftover file blocks nothing.
"""

import contextlib
import hashlib
import os
import shutil
import stat
from pathlib import Path

from filelock import FileLock, Timeout

from fastrec.train.checkpoint.ownership import is_among

WORK_FOLDER = ".fastrec-run"  # holds the lock file and temporary files while a run lasts
_LOCK_FILE = "lock"
_ATTEMPTS = 5  # another run may remove its empty folders just as this one enters them


class FolderInUse(Exception):
    """Another run holds the lock."""


class FolderLock:
    """Locks `path`, which may not exist yet, or raises `FolderInUse` at once.

    Files are to be written to `root`: the folder itself, or its staging folder until `publish`.
    """

    def __init__(self, path: Path) -> None:
        self.folder = Path(os.path.realpath(path))
        name = hashlib.sha256(os.fsencode(self.folder.name)).hexdigest()[:16]
        self._staging = self.folder.parent / f".fastrec-new-{name}"
        self._new_parents = [parent for parent in self.folder.parents if not parent.exists()]
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                self._acquire()
                return
            except (FileNotFoundError, FileExistsError):
                if attempt == _ATTEMPTS:
                    raise

    @property
    def root(self) -> Path:
        return self._held.root

    @property
    def work_folder(self) -> Path:
        return self.root / WORK_FOLDER

    def _acquire(self) -> None:
        if not self.folder.exists():
            self._held = _HeldLock(self._staging)
            _empty(self._staging)  # a run may have been killed during its first checkpoint
            try:
                self.enter_if_created()
            except BaseException:
                self.release()
                raise
            return
        if self._staging.exists():  # a run began before the folder was made, and may still be alive
            with contextlib.suppress(PermissionError):
                self._release(_HeldLock(self._staging))
        self._held = _HeldLock(self.folder)

    def enter_if_created(self) -> None:
        """Moves from the staging folder to the folder itself, if something else has created it."""
        if self.root == self._staging and self.folder.exists():
            staged, self._held = self._held, _HeldLock(self.folder)
            self._release(staged)

    def publish(self) -> None:
        """Renames the staging folder, if that is in use, to the folder's own name."""
        if self.root == self._staging:
            self._staging.rename(self.folder)
            self._held.root = self.folder

    def is_held(self) -> bool:
        """Returns False if the lock file was deleted, as when someone removes the folder."""
        return self._held.is_in_place()

    def release(self) -> None:
        """Unlocks, and removes the lock file and any folder that was made and never saved to."""
        self._release(self._held)
        for parent in self._new_parents:
            remove_if_empty(parent)

    def _release(self, held: "_HeldLock") -> None:
        staged = held.root == self._staging
        if staged and held.is_in_place():
            _empty(self._staging)
        held.release()
        if staged:
            remove_if_empty(self._staging)


class _HeldLock:
    """The lock file in the work folder of `root`. Both folders are made if they are missing."""

    def __init__(self, root: Path) -> None:
        self.root = root
        work_folder = root / WORK_FOLDER
        if work_folder.is_symlink():
            raise OSError(f"{work_folder} is a link that fastrec did not make")
        work_folder.mkdir(parents=True, exist_ok=True)
        # Whoever may write to the model's folder must be able to take over from a killed run.
        mode = stat.S_IMODE(root.stat().st_mode)
        with contextlib.suppress(OSError):
            work_folder.chmod(mode)
        self._lock = FileLock(self._path, mode=mode & 0o666)
        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            raise FolderInUse from None
        try:
            self._file = self._path.stat()
        except OSError:
            self._lock.release()
            raise

    @property
    def _path(self) -> Path:
        return self.root / WORK_FOLDER / _LOCK_FILE

    def is_in_place(self) -> bool:
        return is_among(self._file, [self._path])

    def release(self) -> None:
        # The file is deleted while it is still locked. filelock rejects a lock on a deleted file,
        # so a run that had already opened it cannot share the folder with one that comes later.
        if self.is_in_place():
            with contextlib.suppress(OSError):
                self._path.unlink()
        self._lock.release()
        remove_if_empty(self._path.parent)


def _empty(staging: Path) -> None:
    """Removes an unpublished checkpoint from a staging folder, and keeps the work folder."""
    for path in staging.iterdir():
        if path.is_file():
            path.unlink()
        elif path.name != WORK_FOLDER:
            shutil.rmtree(path, ignore_errors=True)


def remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()

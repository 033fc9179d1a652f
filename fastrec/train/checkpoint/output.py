"""Writes a file that the user has named, such as `predict`'s scores, without destroying data."""

import contextlib
import fcntl
import os
import secrets
import shutil
import stat
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from fastrec.data.messages import spell_option
from fastrec.train.checkpoint.ownership import is_among, model_files
from fastrec.train.options import SettingError


@contextlib.contextmanager
def open_output(
    path: Path, *, inputs: Sequence[Path], model: Path, overwrite: bool
) -> Iterator[IO[bytes]]:
    """Opens a temporary file, whose content goes to `path` if the block ends without an error.

    An existing file needs `overwrite`, and keeps its links, owner and mode. It may be neither one
    of the `inputs` nor a file of the `model`. This is checked before the block and again after it.
    """
    destination = _Destination(path, inputs, model, overwrite)
    existing = destination.check()
    folder = destination.target.parent
    if existing and not os.access(folder, os.W_OK):
        folder = Path(tempfile.gettempdir())
    temporary = folder / f".fastrec-{secrets.token_hex(8)}.partial"
    try:
        with temporary.open("xb") as file:
            if existing:
                temporary.chmod(0o600)  # the existing file may be private
            yield file
            file.flush()
            os.fsync(file.fileno())
        destination.receive(temporary)
    finally:
        temporary.unlink(missing_ok=True)


class _Destination:
    """The `path` that the user gave, and the `target` that its symbolic links lead to."""

    def __init__(self, path: Path, inputs: Sequence[Path], model: Path, overwrite: bool) -> None:
        self.path, self.inputs, self.model, self.overwrite = path, inputs, model, overwrite
        self.target = Path(os.path.realpath(path))

    def check(self) -> os.stat_result | None:
        """Returns the existing file, if there is one, or raises if it may not be replaced."""
        try:
            existing = self.target.lstat()
        except FileNotFoundError:
            return None
        self._check_replaceable(existing)
        return existing

    def _check_replaceable(self, file: os.stat_result) -> None:
        advice = f"give {spell_option('out')} another file"
        if is_among(file, self.inputs):
            raise SettingError(f"{self.path} is the data to score; {advice}")
        # The target may also lie in the folder of another model, or in that model's checkpoint.
        for folder in (self.model, self.target.parent, self.target.parent.parent):
            with contextlib.suppress(PermissionError):
                if is_among(file, model_files(folder)):
                    raise SettingError(f"{self.path} is a file of the model in {folder}; {advice}")
        if not stat.S_ISREG(file.st_mode):
            raise SettingError(f"{self.path} exists, and is not a plain file; {advice}")
        if not self.overwrite:
            raise SettingError(f"{self.path} exists; {spell_option('overwrite', True)} replaces it")

    def receive(self, temporary: Path) -> None:
        """Gives the target the content of `temporary`, atomically where that is possible."""
        while (existing := self.check()) is None:
            with contextlib.suppress(FileExistsError):  # it has just appeared, so check again
                self._create(temporary)
                return
        new = temporary.stat()
        same_owner = (new.st_uid, new.st_gid) == (existing.st_uid, existing.st_gid)
        if existing.st_nlink == 1 and same_owner and temporary.parent == self.target.parent:
            shutil.copymode(self.target, temporary)
            temporary.replace(self.target)
        else:
            self._rewrite(temporary)

    def _create(self, temporary: Path) -> None:
        """Creates the target. Unlike a rename, this fails if the name is taken."""
        try:
            os.link(temporary, self.target)
        except FileExistsError:
            raise
        except OSError:  # some file systems have no hard links
            with temporary.open("rb") as source, self.target.open("xb") as file:
                shutil.copyfileobj(source, file)

    def _rewrite(self, temporary: Path) -> None:
        """Copies into the existing file, where a rename would lose its hard links or its owner."""
        with temporary.open("rb") as source, self.target.open("r+b") as file:
            self._check_replaceable(os.fstat(file.fileno()))
            fcntl.flock(file, fcntl.LOCK_EX)  # two writers take turns
            shutil.copyfileobj(source, file)
            file.truncate()
            os.fsync(file.fileno())

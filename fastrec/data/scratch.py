"""Arrays on disk. The files have no names, so they vanish however the process ends."""

import tempfile
import threading
import weakref

import numpy as np

from fastrec.data import DataError


class Scratch:
    """Read with plain calls, not mapped, so that it never counts as the process's memory."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._lock, self.size = threading.Lock(), 0
        weakref.finalize(self, self._file.close)

    def append(self, array: np.ndarray) -> int:
        """Returns the place of its first byte."""
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        with self._lock:
            start = self._file.seek(self.size)
            try:
                while self.size < start + len(data):
                    self.size += self._file.write(data[self.size - start :].data)
            except OSError as error:
                raise DataError(
                    f"the encoded rows cannot be written to {tempfile.gettempdir()} "
                    f"({error.strerror}); set TMPDIR to a folder with more room"
                ) from None
        return start

    def read(self, start: int, into: np.ndarray) -> np.ndarray:
        with self._lock:
            self._file.seek(start)
            self._file.readinto(into.reshape(-1).view(np.uint8).data)
        return into

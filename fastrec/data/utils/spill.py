"""Spills arrays to a temporary file."""

import tempfile
import threading
import weakref

import numpy as np

from fastrec.data import DataError


class SpillFile:
    """An append-only temporary file, which threads may share.

    It has no name, so it vanishes however the process ends. It is read with system calls and not
    memory-mapped, so it never counts towards the process's resident memory.
    """

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._lock = threading.Lock()
        self._size = 0
        weakref.finalize(self, self._file.close)

    def append(self, array: np.ndarray) -> int:
        """Writes the array's bytes, and returns the offset at which they start."""
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        with self._lock:
            start = self._file.seek(self._size)
            try:
                while self._size < start + len(data):  # a write may be partial
                    self._size += self._file.write(data[self._size - start :].data)
            except OSError as error:
                raise DataError(
                    f"the encoded rows cannot be written to {tempfile.gettempdir()} "
                    f"({error.strerror}); set TMPDIR to a folder with more free space"
                ) from None
        return start

    def read(self, offset: int, out: np.ndarray) -> np.ndarray:
        """Fills `out` with the bytes from `offset` on, and returns it."""
        with self._lock:
            self._file.seek(offset)
            self._file.readinto(out.reshape(-1).view(np.uint8).data)
        return out

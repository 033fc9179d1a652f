"""Saves a run as it goes: after each epoch, on a timer, and when a signal asks it to stop."""

import contextlib
import dataclasses
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fastrec.data import DataError
from fastrec.data.io.files import find_files
from fastrec.data.messages import spell_option
from fastrec.train.checkpoint import history, state
from fastrec.train.checkpoint.manifest import ModelError
from fastrec.train.checkpoint.ownership import CURVE, HISTORY
from fastrec.train.checkpoint.writer import Writer
from fastrec.train.config import RunConfig
from fastrec.train.distributed import ProcessGroup
from fastrec.train.loop import Progress, Tensors, Trainer
from fastrec.train.options import StrPath


class Stopped(KeyboardInterrupt):
    """The run was asked to stop, and has saved a checkpoint."""


@dataclass(frozen=True)
class TaskContents:
    """A task's own part of a checkpoint."""

    config: Mapping[str, Any]  # further keys of config.json
    files: Mapping[str, Any]  # that are the same in every checkpoint, as `Writer.write` takes them
    # Computes further tensor files, by name without the suffix, from the weights being saved.
    derived_tensors: Callable[[Trainer], dict[str, Tensors]] | None = None


@contextlib.contextmanager
def locked_writer(
    out: StrPath | None, inputs: Sequence[Any], group: ProcessGroup
) -> Iterator[Writer | None]:
    """Locks the folder `out`, if there is one, and gives its writer to the main process alone.

    Files among the `inputs` are never replaced. If the folder is refused, every process raises.
    """
    with contextlib.ExitStack() as stack:
        writer, refusal = None, None
        if out is not None:
            if group.is_main:
                files = [file for source in inputs for file in files_of(source)]
                try:
                    writer = stack.enter_context(Writer(Path(out), files))
                except ModelError as error:
                    refusal = str(error)
            refusal = group.run_on_main(lambda: refusal)
        if refusal:
            raise ModelError(refusal)
        yield writer


def files_of(source: Any) -> list[Path]:
    """Returns the files that a path, a pattern or a list of them names. Data in memory has none."""
    if isinstance(source, list | tuple) and all(isinstance(x, str | os.PathLike) for x in source):
        return [file for path in source for file in files_of(path)]
    if not isinstance(source, str | os.PathLike):
        return []
    try:
        return find_files(source)
    except (DataError, OSError):  # the reader will report it
        return []


class Checkpointer:
    """The `CheckpointCallback` of a run with a folder. Only the main process has a `writer`."""

    def __init__(
        self, writer: Writer | None, config: RunConfig, contents: TaskContents, title: str
    ) -> None:
        self._writer, self._config, self._contents, self._title = writer, config, contents, title
        self._stop_requested = False
        self._saved_at = time.monotonic()

    def is_due(self) -> bool:
        elapsed = time.monotonic() - self._saved_at
        return self._stop_requested or elapsed >= self._config.run.save_every

    def save(self, trainer: Trainer) -> None:
        """Saves a checkpoint, and then raises `Stopped` if any process was asked to stop."""
        stop = any(trainer.group.all_gather(self._stop_requested))
        if self._writer:
            self._writer.write(self._files(trainer))
            self.write_history(trainer.progress, with_curve=stop)
        self._saved_at = time.monotonic()
        if stop:
            trainer.group.barrier()  # torchrun kills every process once one has exited
            raise Stopped(
                f"stopped, and saved to {self._config.run.out}; continue with "
                f"{spell_option('resume', True)}"
            )

    def _files(self, trainer: Trainer) -> dict[str, Any]:
        tensors = state.capture(trainer)
        if self._contents.derived_tensors:
            tensors |= self._contents.derived_tensors(trainer)
        config = {
            "model": self._config.model,
            "options": self._config.options,
            "settings": dataclasses.asdict(trainer.settings),
            "finished": trainer.finished,
            "data": self._config.fingerprint,
            **self._contents.config,
            "online": self._config.is_update,
            "progress": dataclasses.asdict(trainer.progress),
        }
        return {
            "config.json": config,
            **{f"{name}.safetensors": content for name, content in tensors.items()},
            **self._contents.files,
        }

    def write_history(self, progress: Progress, with_curve: bool) -> None:
        """Writes the history. The learning curve is redrawn, or else removed as out of date."""
        if self._writer is None:
            return
        self._writer.update(HISTORY, history.as_csv(progress.history))
        self._writer.update(CURVE, None)
        if with_curve and progress.history:
            curve = history.learning_curve(progress.history, progress.kept_epoch, self._title)
            self._writer.update(CURVE, curve)

    @contextlib.contextmanager
    def handling_signals(self) -> Iterator[None]:
        """Makes the first Ctrl-C or SIGTERM stop the run cleanly. A second has its usual effect."""
        if threading.current_thread() is not threading.main_thread():
            yield  # only the main thread may set handlers
            return
        previous = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

        def restore_handlers() -> None:
            for number, handler in previous.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

        def request_stop(*_: object) -> None:
            self._stop_requested = True
            restore_handlers()

        for number in previous:
            signal.signal(number, request_stop)
        try:
            yield
        finally:
            restore_handlers()

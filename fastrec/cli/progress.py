"""Training progress on standard error: a bar on a terminal, and a line for each epoch."""

import contextlib
from collections.abc import Iterator

from rich.progress import Progress

from fastrec.cli.common import console
from fastrec.train.loop import Watcher


class _Shown(Watcher):
    def __init__(self, bar: Progress, loss: str) -> None:
        self.bar, self.loss, self.task = bar, loss, bar.add_task("")

    def step(self, epoch: int, done: int, total: int) -> None:
        self.bar.update(self.task, description=f"epoch {epoch}", completed=done, total=total)

    def epoch(self, epoch: int, training_loss: float, validation_loss: float) -> None:
        self.bar.reset(self.task)
        self.bar.console.print(
            f"epoch {epoch:>2}  {self.loss} {training_loss:.4f}  validation {validation_loss:.4f}"
        )


@contextlib.contextmanager
def progress(loss: str) -> Iterator[Watcher]:
    errors = console(stderr=True)
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as bar:
        yield _Shown(bar, loss)

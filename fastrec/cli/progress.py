"""Progress on standard error: a bar on a terminal, and a line for each epoch."""

import contextlib
from collections.abc import Iterator
from typing import Any

from rich.progress import Progress

from fastrec.cli.common import console, format_score
from fastrec.train import Watcher
from fastrec.train.checkpoint.history import scores_in
from fastrec.train.distributed import is_main_process
from fastrec.train.metrics import METRIC_TITLES


class ConsoleWatcher(Watcher):
    """Prints a run's messages. Its bar appears only within `showing_progress`."""

    def __init__(self) -> None:
        stderr = console(stderr=True)
        hidden = not (stderr.is_terminal and is_main_process())
        self.bar = Progress(console=stderr, transient=True, disable=hidden, refresh_per_second=4)
        self.task = self.bar.add_task("reading", total=None)

    def say(self, text: str) -> None:
        self.bar.console.print(text, soft_wrap=True)

    def step(self, epoch: int, done: int, total: int) -> None:
        if not self.bar.disable:
            self.bar.update(self.task, description=f"epoch {epoch}", completed=done, total=total)

    def epoch(self, record: dict[str, Any]) -> None:
        self.bar.reset(self.task, description="")
        scores = [
            f"{part} {METRIC_TITLES[metric]} {format_score(value)}"
            for part, metric, value in scores_in(record)
        ]
        self.say("  ".join([f"epoch {record['epoch']:>2}", *scores]))


@contextlib.contextmanager
def showing_progress() -> Iterator[Watcher]:
    watcher = ConsoleWatcher()
    with contextlib.nullcontext() if watcher.bar.disable else watcher.bar:
        yield watcher

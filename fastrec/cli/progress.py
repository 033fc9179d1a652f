"""Progress on standard error: a bar on a terminal, and a line for each epoch."""

import contextlib
from collections.abc import Iterator
from typing import Any

from rich.progress import Progress

from fastrec.cli.common import console, shown
from fastrec.train import Watcher
from fastrec.train.history import NAMES
from fastrec.train.team import is_leader


class Shown(Watcher):
    def __init__(self) -> None:
        errors = console(stderr=True)
        hidden = not (errors.is_terminal and is_leader())
        self.bar = Progress(console=errors, transient=True, disable=hidden, refresh_per_second=4)
        self.task = self.bar.add_task("reading", total=None)

    def say(self, text: str) -> None:
        self.bar.console.print(text, soft_wrap=True)

    def step(self, epoch: int, done: int, total: int) -> None:
        if not self.bar.disable:
            self.bar.update(self.task, description=f"epoch {epoch}", completed=done, total=total)

    def epoch(self, record: dict[str, Any]) -> None:
        self.bar.reset(self.task, description="")
        words = [f"epoch {record['epoch']:>2}"]
        for key, value in record.items():
            part, _, score = key.partition("_")
            if score and value is not None:
                words.append(f"{part} {NAMES[score]} {shown(value)}")
        self.say("  ".join(words))


@contextlib.contextmanager
def progress() -> Iterator[Watcher]:
    watcher = Shown()
    with contextlib.nullcontext() if watcher.bar.disable else watcher.bar:
        yield watcher

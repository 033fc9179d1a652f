"""Options and output that the commands share."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Annotated, Literal

import torch
import typer
from rich import box
from rich.console import Console
from rich.table import Table

from fastrec.data import DataError
from fastrec.data.messages import on_command_line
from fastrec.train import Diverged, ModelError, SettingError
from fastrec.train.checkpoint.checkpointer import Stopped


def _check_device(device: str) -> str:
    if device == "cuda" and not torch.cuda.is_available():
        raise typer.BadParameter("torch finds no GPU on this machine")
    return device


Device = Annotated[
    Literal["cpu", "cuda"], typer.Option(callback=_check_device, help="The device to run on.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of a table.")]


def console(stderr: bool = False) -> Console:
    """Returns a console that prints text as it is, so that no file name is read as markup."""
    result = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not result.is_terminal:
        result.width = 200
    return result


def print_table(header: list[str], rows: list[list[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD)
    for index, title in enumerate(header):
        table.add_column(title, justify="right" if index else "left")
    for row in rows:
        table.add_row(*row)
    output = console()
    if output.measure(table).maximum >= output.width:
        table.padding = (0, 0)  # leaves a narrow terminal's width to the text
    output.print(table)


def format_score(score: float | None) -> str:
    return "n/a" if score is None else f"{score:.4f}"


@contextlib.contextmanager
def exit_on_user_error() -> Iterator[None]:
    """Turns an error that the user can fix into a message and an exit code, with no traceback."""
    try:
        with on_command_line():
            yield
    except (DataError, ModelError, SettingError, Diverged, Stopped) as error:
        print(f"fastrec: {error}", file=sys.stderr)
        raise typer.Exit(130 if isinstance(error, Stopped) else 1) from None
    except OSError as error:
        if error.filename is None:  # not about a path; Typer exits quietly on a closed pipe
            raise
        print(f"fastrec: {error.filename}: {error.strerror}", file=sys.stderr)
        raise typer.Exit(1) from None

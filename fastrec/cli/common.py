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


def _check_device(device: str) -> str:
    if device == "cuda" and not torch.cuda.is_available():
        raise typer.BadParameter("torch finds no GPU on this machine")
    return device


Device = Annotated[
    Literal["cpu", "cuda"], typer.Option(callback=_check_device, help="Where to run.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of a table.")]
Seed = Annotated[int, typer.Option(min=0, max=2**31, help="For the split and the weights.")]
Epochs = Annotated[int, typer.Option(min=1, help="At most; the best one is kept.")]
BatchSize = Annotated[int, typer.Option(min=1, help="Rows in one step.")]
LearningRate = Annotated[float, typer.Option("--learning-rate", "--lr", min=0, help="Step size.")]
Dropout = Annotated[float, typer.Option(min=0, max=1, help="Share of units dropped in training.")]


def console(stderr: bool = False) -> Console:
    """Prints text as it is: file names and cells are never read as markup."""
    made = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not made.is_terminal:
        made.width = 200
    return made


def print_table(header: list[str], rows: list[list[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD)
    for index, title in enumerate(header):
        table.add_column(title, justify="right" if index else "left")
    for row in rows:
        table.add_row(*row)
    console().print(table)


@contextlib.contextmanager
def explained(*kinds: type[Exception]) -> Iterator[None]:
    """Ends the command with the message of these errors, and no traceback."""
    try:
        yield
    except kinds as error:
        print(f"fastrec: {error}", file=sys.stderr)
        raise typer.Exit(1) from None

"""Options and output that the commands share."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import torch
import typer
from rich import box
from rich.console import Console
from rich.table import Table

from fastrec.data import DataError
from fastrec.data.messages import on_command_line
from fastrec.data.options import DateOrder, DecimalMark
from fastrec.train import Diverged, ModelError
from fastrec.train.history import NAMES
from fastrec.train.run import Stopped
from fastrec.train.settings import SettingError


def _check_device(device: str) -> str:
    if device == "cuda" and not torch.cuda.is_available():
        raise typer.BadParameter("torch finds no GPU on this machine")
    return device


Device = Annotated[
    Literal["cpu", "cuda"], typer.Option(callback=_check_device, help="Where to run.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of a table.")]

# The options of every command that reads a file: their types, and their help.
FILE_OPTIONS: dict[str, tuple[Any, str]] = {
    "columns": (str, "The columns' names, in order, for a file without a header: a,b,c."),
    "encoding": (str, "The file's encoding, such as cp1252 or utf-16. Default: UTF-8."),
    "list_separator": (str, "What parts the values in a cell of a list column."),
    "decimal": (DecimalMark, "The decimal mark, where numbers like 1,234 are ambiguous."),
    "date_order": (DateOrder, "For dates like 3/1/2024, which are ambiguous."),
}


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


def print_scores(title: str, models: dict[str, dict[str, float | None]]) -> None:
    keys = list(next(iter(models.values())))
    rows = [[name, *(shown(scores[key]) for key in keys)] for name, scores in models.items()]
    print_table([title, *(NAMES[key] for key in keys)], rows)
    if any(scores.get("auc", 0) is None for scores in models.values()):
        console(stderr=True).print("AUC needs rows of both labels, and these rows have one.")


def shown(score: float | None) -> str:
    return "n/a" if score is None else f"{score:.4f}"


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Ends the command with the message of an error that the user can mend, and no traceback."""
    try:
        with on_command_line():
            yield
    except (DataError, ModelError, SettingError, Diverged, Stopped) as error:
        print(f"fastrec: {error}", file=sys.stderr)
        raise typer.Exit(130 if isinstance(error, Stopped) else 1) from None
    except OSError as error:
        if error.filename is None:  # not about a path; Typer ends quietly on a closed pipe
            raise
        print(f"fastrec: {error.filename}: {error.strerror}", file=sys.stderr)
        raise typer.Exit(1) from None

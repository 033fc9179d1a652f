"""`fastrec compare`: one table of several models over several seeds."""

import json
from collections.abc import Callable
from typing import Annotated, Any

import typer

from fastrec.cli.common import Device, Json, console, exit_on_user_error
from fastrec.cli.flags import with_flags
from fastrec.cli.progress import showing_progress
from fastrec.cli.reports import print_comparison
from fastrec.cli.train import Data
from fastrec.train import compare
from fastrec.train.comparison.api import CURVES, REPORT
from fastrec.train.comparison.lineup import PAPER_LINEUP, comparison_options
from fastrec.train.distributed import is_main_process

Models = Annotated[
    list[str] | None,
    typer.Option(
        help="Any of train's models, or variants like pnn:kernel, pnn:all and deepconn:all: a,b, "
        f"or repeat the option. Default: {PAPER_LINEUP}.",
        show_default=False,
    ),
]


def comparison_command() -> Callable[..., None]:
    # --device is the flag that every command has.
    @with_flags(option for option in comparison_options() if option.name != "device")
    def command(
        data: Data = None,
        models: Models = None,
        device: Device = "cpu",
        as_json: Json = False,
        **options: Any,
    ) -> None:
        """Train several models over several seeds on one split, and show them in one table."""
        with exit_on_user_error(), showing_progress() as watcher:
            comparison = compare(
                data or None, models=models or None, watcher=watcher, device=device, **options
            )
        if not is_main_process():
            return
        if as_json:
            print(json.dumps(comparison.report))
        else:
            print_comparison(comparison.report)
        if out := options["out"]:
            console(stderr=True).print(f"saved {REPORT} and {CURVES} to {out}")
        else:
            console(stderr=True).print("--out DIR saves this report, and draws the learning curves")

    return command

"""`fastrec train MODEL`: one command for each model of the registry."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from fastrec.cli.common import Device, Json, console, exit_on_user_error
from fastrec.cli.flags import with_flags
from fastrec.cli.progress import showing_progress
from fastrec.cli.reports import print_report
from fastrec.train import train
from fastrec.train.distributed import is_main_process
from fastrec.train.registry import MODELS, ModelSpec

Data = Annotated[
    list[Path] | None,
    typer.Argument(
        help="Files, folders or glob patterns, or - for standard input. Default: synthetic data."
    ),
]


def training_commands() -> typer.Typer:
    commands = typer.Typer(
        help="Train a model and score it beside a simple baseline.", no_args_is_help=True
    )
    for name, spec in MODELS.items():
        commands.command(name, help=spec.summary)(_training_command(name, spec))
    return commands


def _training_command(model: str, spec: ModelSpec) -> Callable[..., None]:
    # --device is the flag that every command has.
    @with_flags(option for option in spec.options if option.name != "device")
    def command(
        data: Data = None, device: Device = "cpu", as_json: Json = False, **options: Any
    ) -> None:
        with exit_on_user_error(), showing_progress() as watcher:
            report = train(model, data or None, watcher=watcher, device=device, **options).report
        if not is_main_process():
            return
        if as_json:
            print(json.dumps(report))
        else:
            print_report(spec, report)
        if report["out"]:
            console(stderr=True).print(f"saved to {report['out']}")
        elif data:
            console(stderr=True).print("not saved; --out DIR does that")

    return command

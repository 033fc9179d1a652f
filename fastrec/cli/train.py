"""`fastrec train MODEL`: the options of `fastrec.train.train`, with their help."""

import inspect
import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Optional

import typer

from fastrec.cli.common import FILE_OPTIONS, Device, Json, console, explained
from fastrec.cli.progress import progress
from fastrec.train import train
from fastrec.train.run import defaults, known_options
from fastrec.train.team import is_leader


class Option(NamedTuple):
    kind: Any
    help: str
    flags: tuple[str, ...] = ()
    parse: Callable[[str], Any] | None = None


Panels = dict[str, dict[str, Option]]
SHARED: Panels = {
    "Files": {name: Option(kind, text) for name, (kind, text) in FILE_OPTIONS.items()},
    "Data": {
        "test": Option(Path, "Rows to test on, instead of a share of DATA."),
        "validation": Option(Path, "Rows to stop early by, instead of a share of DATA."),
        "split": Option(
            Literal["random", "time", "end"],
            "time goes by --time, or else by row order. end, the default for Criteo and Avazu, "
            "tests on the last rows and validates on random ones. Otherwise, random.",
        ),
        "time": Option(str, "The column to split by time: numbers, or dates like 2024-01-31."),
        "test_share": Option(float, "Of DATA: 0.2, for reviews 0.1, and with --from 0."),
        "validation_share": Option(float, "Of the rows that the test leaves: about 0.1."),
    },
    "Model": {"dropout": Option(float, "Share of units dropped in training.")},
    "Training": {
        "learning_rate": Option(float, "Step size.", ("--learning-rate", "--lr")),
        "weight_decay": Option(float, "As in AdamW; for a table, of the rows that a step touches."),
        "batch_size": Option(
            int, "Rows in a step, of all processes. For tables, 256 to 4096 by size."
        ),
        "epochs": Option(int, "At most; the best one is kept."),
        "patience": Option(int, "Epochs without a better validation loss before training stops."),
        "seed": Option(int, "For the split and the weights."),
        "bfloat16": Option(bool, "Compute in bfloat16; weights stay in float32."),
    },
    "Saving": {
        "out": Option(Path, "Folder for the model, its history and its learning curve."),
        "overwrite": Option(bool, "Replace a model in that folder.", ("--overwrite",)),
        "resume": Option(bool, "Go on with the run in that folder, if any.", ("--resume",)),
        "start": Option(Path, "A saved model to go on training with new DATA.", ("--from",)),
        "save_every": Option(float, "Seconds between saves, besides one after each epoch."),
    },
}
Data = Annotated[
    list[Path] | None,
    typer.Argument(
        help="Files, folders or patterns, or - for a pipe. Without any, synthetic data."
    ),
]


def _default_note(default: Any) -> str:
    """Typer cannot show these defaults, since it is told that they are None."""
    if default is None or default is False:
        return ""
    shown = ",".join(map(str, default)) if isinstance(default, list) else default
    return f" Default: {'on' if default is True else shown}."


def training_command(
    model: str, own: Panels, show: Callable[[dict[str, Any]], None]
) -> Callable[..., None]:
    """An option that is not given stays None, so that a saved model's value can take its place."""
    panels = {title: own.get(title, {}) | shared for title, shared in SHARED.items()}
    parsers = {n: o.parse for options in panels.values() for n, o in options.items() if o.parse}

    def command(as_json: bool, **options: Any) -> None:
        options |= {
            n: parse(options[n]) for n, parse in parsers.items() if options.get(n) is not None
        }
        options["data"] = options["data"] or None
        with explained(), progress() as watcher:
            report = train(model, watcher=watcher, **options).report
        if not is_leader():
            return
        if as_json:
            print(json.dumps(report))
        else:
            show(report)
        if options["data"] or report["out"]:
            saved = (
                f"saved to {report['out']}" if report["out"] else "not saved; --out DIR does that"
            )
            console(stderr=True).print(saved)

    usual, known = defaults(model), [*known_options(model), "test", "validation"]
    parameters: dict[str, tuple[Any, Any]] = {"data": (Data, None)}
    for title, options in panels.items():
        for name, option in options.items():
            if name in known:
                text = option.help + _default_note(usual.get(name))
                info = typer.Option(
                    *option.flags, help=text, show_default=False, rich_help_panel=title
                )
                parameters[name] = Annotated[Optional[option.kind], info], None  # noqa: UP045
    parameters |= {"device": (Device, "cpu"), "as_json": (Json, False)}
    command.__annotations__ = {name: kind for name, (kind, _) in parameters.items()}
    command.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=value, annotation=kind)
            for name, (kind, value) in parameters.items()
        ]
    )
    return command

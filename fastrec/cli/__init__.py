"""The command line. Commands import what they need when they run, so that each starts quickly."""

import importlib.metadata

import typer

from fastrec import backend
from fastrec.cli import bench, saved
from fastrec.cli.compare import comparison_command
from fastrec.cli.train import training_commands


def info() -> None:
    """Show the back end, instruction set and thread count in use."""
    facts = {name: _version(name) for name in ("fastrec", "torch", "triton")} | backend.describe()
    for name, value in facts.items():
        print(f"{name:<16} {value}")


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Fast layers for feature-interaction recommenders.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    app.add_typer(training_commands(), name="train")
    app.command("compare")(comparison_command())
    app.command()(saved.predict)
    app.command()(saved.evaluate)
    app.command()(saved.recommend)
    app.command()(bench.bench)
    app.command()(info)
    return app


app = build_app()

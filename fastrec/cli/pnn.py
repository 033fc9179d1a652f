"""`fastrec train pnn`"""

import dataclasses
import json
from pathlib import Path
from typing import Annotated, Literal

import torch
import typer

from fastrec import backend
from fastrec.cli.common import (
    BatchSize,
    Device,
    Dropout,
    Epochs,
    Json,
    LearningRate,
    Seed,
    console,
    explained,
    print_table,
)
from fastrec.cli.progress import progress
from fastrec.data import DataError
from fastrec.train.loop import Diverged
from fastrec.train.settings import PnnSettings


def _widths(text: str) -> tuple[int, ...]:
    parts = text.replace(",", " ").split()
    if not parts or not all(part.isdecimal() and int(part) > 0 for part in parts):
        raise typer.BadParameter(f"{text!r}; expected widths like 400,400", param_hint="--hidden")
    return tuple(map(int, parts))


def pnn(
    data: Annotated[
        Path | None, typer.Argument(help="A Criteo click log. Without one, a synthetic log.")
    ] = None,
    test: Annotated[
        Path | None, typer.Option(help="A log to test on, instead of the last fifth of DATA.")
    ] = None,
    product: Annotated[
        Literal["inner", "outer", "both", "pair", "kernel"], typer.Option(help="The product term.")
    ] = "inner",
    dim: Annotated[int, typer.Option(min=1, help="Embedding size.")] = PnnSettings.dim,
    hidden: Annotated[str, typer.Option(help="Widths of the hidden layers.")] = ",".join(
        map(str, PnnSettings.hidden)
    ),
    dropout: Dropout = PnnSettings.dropout,
    learning_rate: LearningRate = PnnSettings.learning_rate,
    batch_size: BatchSize = PnnSettings.batch_size,
    epochs: Epochs = PnnSettings.epochs,
    seed: Seed = 0,
    device: Device = "cpu",
    as_json: Json = False,
) -> None:
    """Predict clicks with a product-based neural network."""
    from fastrec.data.criteo import read_criteo
    from fastrec.data.synthetic import synthetic_clicks
    from fastrec.train import clicks

    if test and not data:
        raise typer.BadParameter("needs DATA to train on", param_hint="--test")
    widths = _widths(hidden)
    settings = PnnSettings(product, dim, widths, dropout, learning_rate, batch_size, epochs)
    with explained(DataError, Diverged):
        log = read_criteo(data, test, seed) if data else synthetic_clicks(seed=seed)
        console(stderr=True).print(
            f"{log.description}: {len(log.sizes)} fields; {len(log.train):,} rows to train on, "
            f"{len(log.validation):,} to validate on, {len(log.test):,} to test on"
        )
        torch.manual_seed(seed)
        model = clicks.build_pnn(log, settings).to(device)
        with progress("log loss") as watcher:
            scores = clicks.train_clicks(model, log, settings, watcher)
    baseline = clicks.linear_baseline(log)
    if as_json:
        about = {"model": "pnn", "data": log.description, "seed": seed}
        run = {"settings": dataclasses.asdict(settings), "backend": backend.describe()}
        print(json.dumps(about | run | {"test": scores, "baseline": baseline}))
        return
    named = {f"PNN, {product} product": scores, "logistic regression": baseline}
    rows = [[name, f"{s['auc']:.4f}", f"{s['logloss']:.4f}"] for name, s in named.items()]
    print_table(["on the test rows", "AUC", "log loss"], rows)

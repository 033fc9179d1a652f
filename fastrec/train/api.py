"""The two functions behind the command line."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from fastrec.data.messages import option
from fastrec.data.options import FileOptions
from fastrec.train import checkpoint, reviews, tables
from fastrec.train.loop import Watcher
from fastrec.train.run import Result, Run
from fastrec.train.scoring import generators_restored
from fastrec.train.settings import SETTINGS, SettingError, names
from fastrec.train.team import find_device


def train(
    model: str,
    data: Any = None,
    *,
    validation: Any = None,
    test: Any = None,
    watcher: Watcher | None = None,
    **options: Any,
) -> Result:
    """Trains `"pnn"`, `"fm"`, `"ffm"`, `"deepfm"` or `"deepconn"`, as `fastrec train` does.

    Data is one or more paths, a frame, a dictionary of columns, or a pair of an array and its
    labels; without any, it is synthetic.
    The options are the command's, with `start` for `--from`.

    >>> rows = {"colour": ["red", "blue"] * 100, "bought": [1, 0] * 100}
    >>> result = train("fm", rows, label="bought")
    >>> result.report["test"]["auc"]
    1.0
    """
    if model not in SETTINGS:
        raise SettingError(f"the model is {model!r}; expected one of {', '.join(SETTINGS)}")
    given = _normalized(model, options)
    if data is None:
        needing_data = {"test": test, "validation": validation}
        needing_data |= {name: given.get(name) for name in ("start", *names(FileOptions))}
        for name, value in needing_data.items():
            if value is not None:
                raise SettingError(f"{option(name)} needs DATA to train on")
    run = Run(model, given, watcher or Watcher(), sources=[data, validation, test])
    with run, generators_restored(run.device):
        return (reviews if model == "deepconn" else tables).train(run, data, validation, test)


def _normalized(model: str, options: dict[str, Any]) -> dict[str, Any]:
    """The options that are given, each under its own name and in its usual form."""
    given = {
        name: value.item() if isinstance(value, np.generic) else value
        for name, value in options.items()
        if value is not None
    }
    if "label" in given:
        if not isinstance(given["label"], str | int):
            raise SettingError("label names a column; give an array of labels as (rows, labels)")
        given["label"] = str(given["label"])
    if "positive" in given:
        given["positive"] = str(given["positive"])
    if isinstance(given.get("hidden"), int):
        given["hidden"] = [given["hidden"]]
    aliases = {"lr": "learning_rate"} | ({"label": "rating"} if model == "deepconn" else {})
    for alias, name in aliases.items():
        if alias in given:
            if name in given:
                raise SettingError(f"{alias} is another name for {name}; give only one of them")
            given[name] = given.pop(alias)
    return given


def load(
    path: str | os.PathLike, device: str = "cpu", watcher: Watcher | None = None
) -> tables.TableModel | reviews.ReviewModel:
    """The model in a folder that `train` wrote. No code in it is run."""
    where, watcher = find_device(device), watcher or Watcher()
    saved = checkpoint.read(Path(path), skip=("latest", "optimizer"))
    with saved.trusted():
        kind = reviews.ReviewModel if saved.config["model"] == "deepconn" else tables.TableModel
        if not saved.config["finished"]:
            watcher.say(f"{path}: its training has not finished; these are its best weights so far")
    with generators_restored(where):  # a module is built with random weights
        return kind.restored(saved, where, watcher)

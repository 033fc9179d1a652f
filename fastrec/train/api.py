"""The two functions behind the command line."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from fastrec.train import checkpoint, reviews, tables
from fastrec.train.loop import Watcher
from fastrec.train.run import Result, Run
from fastrec.train.settings import SETTINGS, SettingError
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

    Data is a path, a frame, a dictionary of columns, or a pair of an array and its labels; without
    any, it is synthetic. The options are the command's, with `start` for `--from`.

    >>> rows = {"colour": ["red", "blue"] * 100, "bought": [1, 0] * 100}
    >>> result = train("fm", rows, label="bought")
    >>> result.report["test"]["auc"]
    1.0
    """
    if model not in SETTINGS:
        raise SettingError(f"the model is {model!r}; expected one of {', '.join(SETTINGS)}")
    given = {
        k: v.item() if isinstance(v, np.generic) else v for k, v in options.items() if v is not None
    }
    if "label" in given:
        if not isinstance(given["label"], str | int):
            raise SettingError("label names a column; give an array of labels as (rows, labels)")
        given["label"] = str(given["label"])
    if model == "deepconn" and "label" in given:
        given["rating"] = given.pop("label")
    for option, value in {
        "test": test,
        "validation": validation,
        "from": given.get("start"),
    }.items():
        if data is None and value is not None:
            raise SettingError(f"--{option} needs DATA to train on")
    with Run(model, given, watcher or Watcher(), sources=[data, validation, test]) as run:
        return (reviews if model == "deepconn" else tables).train(run, data, validation, test)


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
    model = kind.restored(saved, where)
    model.watcher = watcher
    return model

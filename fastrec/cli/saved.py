"""The commands that use a saved model: `predict`, `evaluate` and `recommend`."""

import contextlib
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Annotated, Any

import typer

from fastrec.cli.common import Device, Json, exit_on_user_error, print_table
from fastrec.cli.flags import with_flags
from fastrec.cli.progress import ConsoleWatcher
from fastrec.cli.scores import print_scores
from fastrec.data.io.files import find_files
from fastrec.train import ModelError, SettingError, load
from fastrec.train.checkpoint.output import open_output
from fastrec.train.deepconn.model import ReviewModel
from fastrec.train.settings import FILE_OPTIONS

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A folder that `train --out` wrote.")]
Data = Annotated[list[Path], typer.Argument(help="Rows, in any format that `train` reads.")]


@contextlib.contextmanager
def _reporting_write_errors(out: Path | None) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # as after `| head`; Typer then exits quietly
    except OSError as error:
        raise SettingError(f"cannot write {out or 'the scores'}: {error.strerror}") from None


@with_flags(FILE_OPTIONS)
def predict(
    folder: Folder,
    data: Data,
    out: Annotated[
        Path | None, typer.Option(help="Write to this file instead of standard output.")
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace that file if it exists.")
    ] = False,
    device: Device = "cpu",
    **file_options: Any,
) -> None:
    """Write a click probability, or a rating, for each row: one a line, in the rows' order."""
    with exit_on_user_error(), contextlib.ExitStack() as stack:
        file: IO[bytes] = sys.stdout.buffer
        if out:
            inputs = [path for name in data for path in find_files(name)]
            output = open_output(out, inputs=inputs, model=folder, overwrite=overwrite)
            with _reporting_write_errors(out):
                file = stack.enter_context(output)
        pieces = load(folder, device, ConsoleWatcher()).stream(data, **file_options)
        with _reporting_write_errors(out):
            for scores in pieces:
                file.write("".join(map("{:.8g}\n".format, scores.tolist())).encode())
            file.flush()
            stack.close()  # puts the file in place


@with_flags(FILE_OPTIONS)
def evaluate(
    folder: Folder,
    data: Data,
    label: Annotated[
        str | None, typer.Option(help="The label column, if it is not named as in training.")
    ] = None,
    weight: Annotated[
        str | None,
        typer.Option(
            help="The column of row weights, or '' for none. Default: the one that training used, "
            "if these rows have it."
        ),
    ] = None,
    device: Device = "cpu",
    as_json: Json = False,
    **file_options: Any,
) -> None:
    """Score a saved model on labelled rows, beside always predicting the training mean."""
    with exit_on_user_error():
        model = load(folder, device, ConsoleWatcher())
        if weight is not None and isinstance(model, ReviewModel):
            raise SettingError(f"the model in {folder} is {model.kind}, which takes no --weight")
        scores = model.evaluate(data, label, weight=weight, **file_options)
    if as_json:
        print(json.dumps(scores))
    else:
        title = f"on {data[0]}" if len(data) == 1 else f"on {len(data)} files"
        models = {"model": [scores["test"]], "training mean": [scores["baseline"]]}
        print_scores(title, models, scores.get("weight"))


def recommend(
    folder: Folder,
    users: Annotated[list[str], typer.Argument(metavar="USER...", help="Names, as in the data.")],
    top: Annotated[
        int, typer.Option("--top", "-k", min=1, help="Number of items for each user.")
    ] = 10,
    reviewed: Annotated[
        bool, typer.Option("--reviewed", help="Include items that the user has reviewed.")
    ] = False,
    device: Device = "cpu",
    as_json: Json = False,
) -> None:
    """List the items that a saved DeepCoNN expects these users to rate highest."""
    with exit_on_user_error():
        model = load(folder, device, ConsoleWatcher())
        if not isinstance(model, ReviewModel):
            raise ModelError(f"the model in {folder} is {model.kind}; recommend needs deepconn")
    top_items = {user: model.recommend(user, top, reviewed=reviewed) for user in users}
    if as_json:
        records = {
            user: [{"item": item, "rating": rating} for item, rating in pairs]
            for user, pairs in top_items.items()
        }
        print(json.dumps(records))
    else:
        rows = [
            [user, item, f"{rating:.3f}"]
            for user, pairs in top_items.items()
            for item, rating in pairs
        ]
        print_table(["user", "item", "rating"], rows)

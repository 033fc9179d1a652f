"""The commands that use a saved model: `predict`, `evaluate` and `recommend`."""

import contextlib
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Annotated, Any

import typer

from fastrec.cli.common import FILE_OPTIONS, Device, Json, explained, print_scores, print_table
from fastrec.cli.progress import Shown
from fastrec.data.options import DateOrder, DecimalMark, FileOptions
from fastrec.train import ModelError, load
from fastrec.train.checkpoint.output import open_output
from fastrec.train.reviews import ReviewModel
from fastrec.train.settings import SettingError

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="What `train --out` wrote.")]
Data = Annotated[list[Path], typer.Argument(help="Rows, in any form that `train` reads.")]


def _file_option(name: str) -> Any:
    return typer.Option(help=FILE_OPTIONS[name][1], rich_help_panel="Files")


Columns = Annotated[str | None, _file_option("columns")]
Encoding = Annotated[str | None, _file_option("encoding")]
ListSeparator = Annotated[str | None, _file_option("list_separator")]
Decimal = Annotated[DecimalMark | None, _file_option("decimal")]
Dates = Annotated[DateOrder | None, _file_option("date_order")]


@contextlib.contextmanager
def _write_errors_explained(out: Path | None) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # as after `| head`, which Typer ends quietly
    except OSError as error:
        raise SettingError(f"cannot write {out or 'the scores'}: {error.strerror}") from None


def predict(
    folder: Folder,
    data: Data,
    out: Annotated[Path | None, typer.Option(help="A file, instead of standard output.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace that file.")] = False,
    device: Device = "cpu",
    columns: Columns = None,
    encoding: Encoding = None,
    list_separator: ListSeparator = None,
    decimal: Decimal = None,
    date_order: Dates = None,
) -> None:
    """Write a click probability, or a rating, for each row: one a line, in the rows' order."""
    from fastrec.data.io.files import find_files  # synthetic rows train without smart_open

    options = vars(FileOptions(columns, encoding, list_separator, decimal, date_order))
    with explained(), contextlib.ExitStack() as stack:
        file: IO[bytes] = sys.stdout.buffer
        if out:
            inputs = [path for name in data for path in find_files(name)]
            output = open_output(out, inputs=inputs, model=folder, overwrite=overwrite)
            with _write_errors_explained(out):
                file = stack.enter_context(output)
        pieces = load(folder, device, Shown()).stream(data, **options)
        with _write_errors_explained(out):
            for scores in pieces:
                file.write("".join(map("{:.8g}\n".format, scores.tolist())).encode())
            file.flush()
            stack.close()  # puts the file in place


def evaluate(
    folder: Folder,
    data: Data,
    label: Annotated[str | None, typer.Option(help="If not called as in training.")] = None,
    device: Device = "cpu",
    as_json: Json = False,
    columns: Columns = None,
    encoding: Encoding = None,
    list_separator: ListSeparator = None,
    decimal: Decimal = None,
    date_order: Dates = None,
) -> None:
    """Score a saved model on labelled rows, beside always predicting the training mean."""
    options = vars(FileOptions(columns, encoding, list_separator, decimal, date_order))
    with explained():
        scores = load(folder, device, Shown()).evaluate(data, label, **options)
    if as_json:
        print(json.dumps(scores))
    else:
        title = f"on {data[0]}" if len(data) == 1 else f"on {len(data)} files"
        print_scores(title, {"model": scores["test"], "training mean": scores["baseline"]})


def recommend(
    folder: Folder,
    users: Annotated[list[str], typer.Argument(metavar="USER...", help="Names, as in the data.")],
    top: Annotated[int, typer.Option("--top", "-k", min=1, help="Items for each.")] = 10,
    reviewed: Annotated[
        bool, typer.Option("--reviewed", help="Include items that the user has reviewed.")
    ] = False,
    device: Device = "cpu",
    as_json: Json = False,
) -> None:
    """List the items that a saved DeepCoNN expects these users to rate highest."""
    with explained():
        model = load(folder, device, Shown())
        if not isinstance(model, ReviewModel):
            raise ModelError(f"the model in {folder} is {model.kind}; recommend needs deepconn")
    found = {user: model.recommend(user, top, reviewed=reviewed) for user in users}
    if as_json:
        print(
            json.dumps({u: [{"item": i, "rating": r} for i, r in own] for u, own in found.items()})
        )
    else:
        rows = [
            [user, item, f"{rating:.3f}"] for user, own in found.items() for item, rating in own
        ]
        print_table(["user", "item", "rating"], rows)

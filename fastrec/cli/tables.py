"""`fastrec train pnn`, `fm`, `ffm` and `deepfm`"""

from typing import Any, Literal

import typer

from fastrec.cli.common import print_scores
from fastrec.cli.train import Option
from fastrec.data.messages import plural
from fastrec.data.tabular.splits import NOTED_REPEATS_SHARE
from fastrec.train import linear
from fastrec.train.settings import TITLES

SUMMARIES = {
    name: f"Predict clicks or ratings with {title}."
    for name, title in {
        "pnn": "a product-based neural network",
        "fm": "a factorization machine",
        "ffm": "a field-aware factorization machine",
        "deepfm": "a factorization machine beside a deep network",
    }.items()
}


def _widths(text: str) -> tuple[int, ...]:
    parts = text.replace(",", " ").split()
    if not parts or not all(part.isdecimal() and int(part) > 0 for part in parts):
        raise typer.BadParameter(f"{text!r}; expected widths like 400,400", param_hint="--hidden")
    return tuple(map(int, parts))


OPTIONS = {
    "Data": {
        "label": Option(str, "The column to predict, if it is not a usual one such as label."),
        "positive": Option(str, "Which of two class names is the click."),
        "task": Option(Literal["clicks", "ratings"], "By default, clicks if labels are 0/1 or ±1."),
        "ignore": Option(list[str], "Columns to leave out: a,b or the option again."),
        "numeric": Option(list[str], "Columns of numbers, to be put into buckets."),
        "categorical": Option(list[str], "Columns of categories, even if they look like numbers."),
        "multi": Option(list[str], "Columns with several categories in a cell: Action|Comedy."),
        "min_count": Option(
            int,
            "A value seen less often in training is rare. Default: 10, or 2 in a column whose "
            "values have strong effects.",
        ),
    },
    "Model": {
        "product": Option(Literal["inner", "outer", "both", "pair", "kernel"], "The product term."),
        "inner_scale": Option(float, "First size of the inner product term; 1 learns it sooner."),
        "dim": Option(int, "Embedding size."),
        "hidden": Option(str, "Widths of the hidden layers.", parse=_widths),
    },
}


def show(report: dict[str, Any]) -> None:
    product = report["settings"].get("product")
    title = TITLES[report["model"]] + (f", {product} product" if product else "")
    titles = {"test": title, "baseline": linear.TITLES[report["task"]]}
    print_scores(f"on the {report['scored']} rows", {titles[key]: report[key] for key in titles})
    repeats = report.get("repeats")
    if repeats and repeats["share"] >= NOTED_REPEATS_SHARE and repeats["new_rows"]:
        rows = f"on the {plural(repeats['new_rows'], 'row')} that training has not seen"
        print_scores(rows, {titles[key]: repeats[key] for key in titles})

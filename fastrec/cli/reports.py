"""Prints a training run's report."""

from fastrec.cli.common import print_table
from fastrec.cli.scores import print_scores
from fastrec.data.messages import plural
from fastrec.data.tabular.encoded import MIN_REPORTED_OVERLAP
from fastrec.train.deepconn.scores import pool
from fastrec.train.deepconn.task import DeepConnTask
from fastrec.train.metrics import Scores
from fastrec.train.registry import ModelSpec
from fastrec.train.tabular.baseline import LINEAR_TITLES
from fastrec.train.task import Report

_VARIANT_SUFFIXES = {
    "full": "",
    "user": "-User",
    "item": "-Item",
    "tfidf": "-TFIDF",
    "random": "-Random",
    "dp": "-DP",
}


def print_report(spec: ModelSpec, report: Report) -> None:
    if isinstance(spec.task, DeepConnTask):
        _print_deepconn(spec.title, report)
    else:
        _print_tabular(spec.title, report)


def _print_tabular(title: str, report: Report) -> None:
    if "product" in report["settings"]:
        title += f", {report['settings']['product']} product"
    baseline = LINEAR_TITLES[report["task"]]
    heading = f"on the {report['scored']} rows"
    weight = report.get("weight")
    print_scores(heading, {title: [report["test"]], baseline: [report["baseline"]]}, weight)
    repeats = report.get("repeats")
    if repeats and repeats["share"] >= MIN_REPORTED_OVERLAP and repeats["new_rows"]:
        heading = f"on the {plural(repeats['new_rows'], 'row')} that training has not seen"
        print_scores(heading, {title: [repeats["test"]], baseline: [repeats["baseline"]]}, weight)


def _print_deepconn(title: str, report: Report) -> None:
    models = _scores_by_model(title, report)
    print_scores(f"on the {report['scored']} rows", models)
    for side in ("user", "item"):
        rows = []
        for name, splits in models.items():
            groups = pool(splits)[f"by_{side}_reviews"]
            rows.append([name, *(f"{group['mse']:.3f}" for group in groups.values())])
        groups = report["test"][f"by_{side}_reviews"]  # every model has the same rows
        rows.append(["(rows)", *(f"{group['rows']:,}" for group in groups.values())])
        print_table([f"MSE by the {side}'s reviews", *groups], rows)


def _scores_by_model(title: str, report: Report) -> dict[str, list[Scores]]:
    """Returns the scores on each split of the baselines, each variant, and the first's blend."""
    splits = report["splits"]
    models = {
        "global mean": [split["mean"] for split in splits],
        "user and item biases": [split["baseline"] for split in splits],
    }
    for variant in splits[0]["variants"]:
        name = title + _VARIANT_SUFFIXES[variant]
        models[name] = [split["variants"][variant]["paper"] for split in splits]
        if report["settings"]["biases"] and variant == report["settings"]["variant"]:
            models[f"{name} + biases"] = [split["test"] for split in splits]
    return models

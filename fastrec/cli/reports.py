"""Prints the report of a training run, or of a comparison."""

from collections.abc import Mapping, Sequence

from fastrec.cli.common import print_table
from fastrec.cli.scores import print_scores
from fastrec.data.messages import plural
from fastrec.data.tabular.encoded import MIN_REPORTED_OVERLAP
from fastrec.train import variants
from fastrec.train.deepconn.scores import pool
from fastrec.train.deepconn.task import DeepConnTask
from fastrec.train.metrics import Scores
from fastrec.train.registry import MODELS, ModelSpec
from fastrec.train.tabular.baseline import LINEAR_TITLES
from fastrec.train.task import Report


def print_report(spec: ModelSpec, report: Report) -> None:
    if isinstance(spec.task, DeepConnTask):
        _print_deepconn(report)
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


def _print_deepconn(report: Report) -> None:
    """Shows each variant on each split, and the first variant's blend."""
    splits, settings = report["splits"], report["settings"]
    models = _deepconn_baselines(splits)
    for variant in splits[0]["variants"]:
        title = variants.title(report["model"], {"variant": variant})
        runs = [split["variants"][variant] for split in splits]
        models |= _deepconn_rows(title, runs, settings["biases"] and variant == settings["variant"])
    print_scores(f"on the {report['scored']} rows", models)
    _print_by_review_count(models)


def print_comparison(report: Report) -> None:
    """Prints the mean and standard deviation of each model's runs, and the time of one."""
    heading, entries = f"on the {report['scored']} rows", report["models"]
    seconds = {title: entry["seconds"] for title, entry in entries.items()}
    if isinstance(MODELS[next(iter(entries.values()))["model"]].task, DeepConnTask):
        models = _deepconn_baselines([report])
        for title, entry in entries.items():
            models |= _deepconn_rows(title, entry["runs"], entry["runs"][0]["settings"]["biases"])
        print_scores(heading, models, seconds=seconds)
        _print_by_review_count(models)
        return
    models = {title: [run["test"] for run in entry["runs"]] for title, entry in entries.items()}
    if not any(entry["model"] == "lr" for entry in entries.values()):
        models[LINEAR_TITLES[report["task"]]] = [report["baseline"]]
    print_scores(heading, models, report.get("weight"), seconds)


def _deepconn_baselines(splits: Sequence[Report]) -> dict[str, list[Scores]]:
    return {
        "global mean": [split["mean"] for split in splits],
        "user and item biases": [split["baseline"] for split in splits],
    }


def _deepconn_rows(title: str, runs: Sequence[Report], with_blend: bool) -> dict[str, list[Scores]]:
    rows = {title: [run["paper"] for run in runs]}
    if with_blend:
        rows[f"{title} + biases"] = [run["test"] for run in runs]
    return rows


def _print_by_review_count(models: Mapping[str, Sequence[Scores]]) -> None:
    for side in ("user", "item"):
        groups = {name: pool(runs)[f"by_{side}_reviews"] for name, runs in models.items()}
        rows = [[name, *(f"{x['mse']:.3f}" for x in groups[name].values())] for name in models]
        sizes = next(iter(groups.values()))  # A baseline counts each split's rows once.
        rows.append(["(rows)", *(f"{group['rows']:,}" for group in sizes.values())])
        print_table([f"MSE by the {side}'s reviews", *sizes], rows)

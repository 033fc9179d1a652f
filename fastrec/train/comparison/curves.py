"""Draws the learning curves of a comparison's runs in one chart."""

import importlib
from typing import TYPE_CHECKING

from fastrec.train.checkpoint.history import epoch_figure, scores_in
from fastrec.train.metrics import METRIC_TITLES
from fastrec.train.options import SettingError
from fastrec.train.task import Report

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COLOURS = 10  # in Matplotlib's cycle. Further models get dashed lines.
MAX_TITLE_LENGTH = 60  # of the data's name


def require_matplotlib() -> None:
    try:
        importlib.import_module("matplotlib")
    except ImportError:
        raise SettingError(
            "drawing the learning curves needs Matplotlib, which is not installed. In a clone of "
            'fastrec, run: pip install ".[train]"'
        ) from None


def learning_curves(report: Report) -> "Figure":
    """Plots each validation metric against the epoch, or the training loss if there is none.

    Each run has a line in its model's colour, with a dot on the epoch that was kept.
    """
    require_matplotlib()
    first_run = next(iter(report["models"].values()))["runs"][0]
    scores = [(part, metric) for part, metric, _ in scores_in(first_run["history"][0])]
    panels = [(part, metric) for part, metric in scores if part == "validation"] or scores
    labels = [f"{part} {METRIC_TITLES[metric]}" for part, metric in panels]
    figure = epoch_figure(_title(report["data"]), labels)
    figure.set_figwidth(figure.get_figwidth() + 2)  # for the legend
    for axes, (part, metric) in zip(figure.axes, panels, strict=True):
        for number, (title, model) in enumerate(report["models"].items()):
            for run in model["runs"]:
                axes.plot(
                    [record["epoch"] for record in run["history"]],
                    [record[f"{part}_{metric}"] for record in run["history"]],
                    color=f"C{number}",
                    linestyle="-" if number < COLOURS else "--",
                    linewidth=1,
                    marker="o",
                    markersize=4,
                    markevery=[run["best_epoch"] - 1] if run["best_epoch"] else [],
                    label=title if run is model["runs"][0] else None,
                )
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center")
    return figure


def _title(data: str) -> str:
    """Shortens the data's name, and replaces a path's bytes that are not UTF-8."""
    name = data.encode(errors="replace").decode()
    return name if len(name) <= MAX_TITLE_LENGTH else f"…{name[-MAX_TITLE_LENGTH:]}"

"""Renders a run's history, as CSV and as a learning curve."""

import csv
import io
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from fastrec.train.checkpoint.ownership import CURVE_SOFTWARE
from fastrec.train.metrics import METRIC_TITLES

if TYPE_CHECKING:
    from matplotlib.figure import Figure

History = list[dict[str, Any]]  # a record for each epoch
_COLOURS = {"training": "C0", "validation": "C1"}


def scores_in(record: dict[str, Any]) -> list[tuple[str, str, float]]:
    """Returns the part, metric and value of each score in an epoch's record.

    >>> scores_in({"epoch": 1, "training_mse": 0.5, "validation_mse": None, "seconds": 2.0})
    [('training', 'mse', 0.5)]
    """
    scores = []
    for key, value in record.items():
        part, _, metric = key.partition("_")
        if metric and value is not None:
            scores.append((part, metric, value))
    return scores


def as_csv(history: History) -> bytes:
    text = io.StringIO()
    writer = csv.DictWriter(text, history[0] if history else ["epoch"])
    writer.writeheader()
    writer.writerows(history)
    return text.getvalue().encode()


def epoch_figure(title: str, labels: Sequence[str]) -> "Figure":
    """Returns a figure with an empty panel for each label, in which to plot against the epoch."""
    from matplotlib.figure import Figure  # slow to import
    from matplotlib.ticker import MaxNLocator

    figure = Figure((1 + 4 * len(labels), 3.6), layout="constrained")
    figure.suptitle(title, parse_math=False)  # A file's name may have dollar signs.
    for panel, label in enumerate(labels, 1):
        axes = figure.add_subplot(1, len(labels), panel, xlabel="epoch", ylabel=label)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return figure


def learning_curve(history: History, best_epoch: int, title: str) -> bytes:
    """Draws a PNG with one panel for each metric."""
    parts_by_metric: dict[str, list[str]] = {}
    for part, metric, _ in scores_in(history[0]):
        parts_by_metric.setdefault(metric, []).append(part)
    epochs = [record["epoch"] for record in history]
    figure = epoch_figure(title, [METRIC_TITLES[metric] for metric in parts_by_metric])
    for axes, (metric, parts) in zip(figure.axes, parts_by_metric.items(), strict=True):
        for part in parts:
            values = [record[f"{part}_{metric}"] for record in history]
            axes.plot(epochs, values, "o-", color=_COLOURS[part], label=part)
        axes.axvline(best_epoch, color="grey", linestyle=":", label="kept")
        axes.legend()
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=120, metadata={"Software": CURVE_SOFTWARE})
    return png.getvalue()

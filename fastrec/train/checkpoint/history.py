"""Renders a run's history, as CSV and as a learning curve."""

import csv
import io
from typing import Any

from fastrec.train.checkpoint.ownership import CURVE_SOFTWARE
from fastrec.train.metrics import METRIC_TITLES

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


def learning_curve(history: History, best_epoch: int, title: str) -> bytes:
    """Draws a PNG with one panel for each metric."""
    from matplotlib.figure import Figure  # slow to import
    from matplotlib.ticker import MaxNLocator

    parts_by_metric: dict[str, list[str]] = {}
    for part, metric, _ in scores_in(history[0]):
        parts_by_metric.setdefault(metric, []).append(part)
    panels = len(parts_by_metric)
    epochs = [record["epoch"] for record in history]
    figure = Figure((1 + 4 * panels, 3.6), layout="constrained")
    figure.suptitle(title)
    for panel, (metric, parts) in enumerate(parts_by_metric.items(), 1):
        axes = figure.add_subplot(1, panels, panel, xlabel="epoch", ylabel=METRIC_TITLES[metric])
        for part in parts:
            values = [record[f"{part}_{metric}"] for record in history]
            axes.plot(epochs, values, "o-", color=_COLOURS[part], label=part)
        axes.axvline(best_epoch, color="grey", linestyle=":", label="kept")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.legend()
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=120, metadata={"Software": CURVE_SOFTWARE})
    return png.getvalue()

"""A run's history, as a table and as a picture."""

import csv
import io
from typing import Any

from fastrec.train.checkpoint import Writer
from fastrec.train.checkpoint.ownership import HISTORY, PICTURE, PICTURE_SOFTWARE
from fastrec.train.loop import Progress

NAMES = {"auc": "AUC", "logloss": "log loss", "mse": "MSE"}


def write_table(writer: Writer, history: list[dict[str, Any]]) -> None:
    """Writes the table, and removes the picture, which is now out of date."""
    table = csv.DictWriter(text := io.StringIO(), history[0] if history else ["epoch"])
    table.writeheader()
    table.writerows(history)
    writer.update(HISTORY, text.getvalue().encode())
    writer.update(PICTURE, None)


def draw(writer: Writer, progress: Progress, title: str) -> None:
    from matplotlib.figure import Figure  # slow to import
    from matplotlib.ticker import MaxNLocator

    history, curves = progress.history, dict[str, list[str]]()
    for key, value in history[0].items():
        if "_" in key and value is not None:
            curves.setdefault(key.partition("_")[2], []).append(key)
    figure = Figure((1 + 4 * len(curves), 3.6), layout="constrained")
    figure.suptitle(title)
    for place, (score, keys) in enumerate(curves.items(), 1):
        axes = figure.add_subplot(1, len(curves), place, xlabel="epoch", ylabel=NAMES[score])
        for key in keys:
            part = key.partition("_")[0]
            points = [record["epoch"] for record in history], [record[key] for record in history]
            axes.plot(*points, "o-", color="C0" if part == "training" else "C1", label=part)
        axes.axvline(progress.best_epoch, color="grey", linestyle=":", label="kept")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.legend()
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=120, metadata={"Software": PICTURE_SOFTWARE})
    writer.update(PICTURE, picture.getvalue())

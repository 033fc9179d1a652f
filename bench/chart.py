"""The README's chart, from the first table of a page that bench/report.py wrote."""

import sys
from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

SERIES = {"against the usual code": (2, "#9ecae1"), "against best plain": (3, "#08519c")}


def headlines(page):
    table = page.split("\n## ")[1]
    rows = [line.strip("| ").split(" | ") for line in table.splitlines() if line.startswith("| ")]
    return [row for row in rows[2:] if "eager rivals only" not in row[0]]


def main():
    path = Path(sys.argv[1])
    page = path.read_text()
    rows = headlines(page)
    figure = Figure(figsize=(8.5, 5), layout="constrained")
    axes = figure.subplots()
    for shift, (label, (column, colour)) in zip((-0.2, 0.2), SERIES.items(), strict=True):
        ratios = np.array([float(row[column]) for row in rows])
        bars = axes.barh(
            np.arange(len(rows)) + shift, ratios - 1, 0.4, 1, color=colour, label=label
        )
        axes.bar_label(bars, [f"{x:.1f}×" for x in ratios], padding=3, fontsize=8)
    names = [", ".join(row[0].split(", ")[:2]) for row in rows]
    axes.set_yticks(range(len(rows)), names, fontsize=8)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper right", fontsize=9)
    figure.suptitle(f"Forward and backward in float32: {page.splitlines()[0][2:]}", fontsize=10)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "fastrec"}):
        figure.savefig(sys.argv[2], metadata={"Date": None})


if __name__ == "__main__":
    main()

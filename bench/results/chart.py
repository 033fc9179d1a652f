"""The README's chart: each headline shape's speed-up, forward and backward in float32."""

import io

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from bench.results.markdown import has_compiled_rivals

# Each series' key in a row's "speedup", its label, its colour, and its shift from the row's centre.
SERIES = [
    ("usual", "against the usual code", "#9ecae1", -0.2),
    ("best_plain", "against best plain", "#08519c", 0.2),
]


def draw_chart(run):
    """Returns the SVG for a run of the operations' benchmark."""
    rows = [
        row
        for row in run["rows"]
        if row["backward"] and row["dtype"] == "float32" and has_compiled_rivals(row)
    ]
    figure = Figure(figsize=(8.5, 5), layout="constrained")
    axes = figure.subplots()
    for rival, label, colour, shift in SERIES:
        ratios = np.array([row["speedup"][rival] for row in rows])
        positions = np.arange(len(rows)) + shift
        bars = axes.barh(positions, ratios - 1, height=0.4, left=1, color=colour, label=label)
        axes.bar_label(bars, [f"{x:.1f}×" for x in ratios], padding=3, fontsize=8)
    names = [", ".join(row["case"].split(", ")[:2]) for row in rows]  # less the source of the text
    axes.set_yticks(range(len(rows)), names, fontsize=8)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper right", fontsize=9)
    figure.suptitle(f"Forward and backward in float32: {run['machine']}", fontsize=10)
    svg = io.StringIO()
    # Without a date or random ids, the same results give the same file.
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "fastrec"}):
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return svg.getvalue()

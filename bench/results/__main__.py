"""Draws the Markdown pages and the README's chart from the JSON files in a folder."""

import argparse
from pathlib import Path

from bench.results import pages

RESULTS = Path(__file__).parents[2] / "docs" / "results"


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.results", description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=RESULTS)
    parser.add_argument(
        "--chart",
        metavar="NAME",
        help="also draw speedups.svg from the operations in NAME.json; needs matplotlib",
    )
    options = parser.parse_args()
    runs = pages.read_runs(options.folder)
    if not runs:
        parser.error(f"{options.folder} holds no benchmark's JSON")
    if options.chart and runs.get(options.chart, {}).get("benchmark") != "operations":
        parser.error(f"{options.folder} has no {options.chart}.json with the operations' results")
    texts = pages.draw_pages(runs)
    if options.chart:
        from bench.results.chart import draw_chart

        texts["speedups.svg"] = draw_chart(runs[options.chart])
    for name, text in texts.items():
        (options.folder / name).write_text(text, "utf-8")
        print(f"wrote {options.folder / name}")


if __name__ == "__main__":
    main()

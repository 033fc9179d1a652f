"""Measures the test AUC that the default options give on click sets, over several seeds."""

import statistics

from bench.results import output
from bench.training import click_sets
from fastrec.bench import report
from fastrec.train import compare


def rows(folders, models, seeds):
    for folder in folders:
        found = compare(**click_sets.files(folder), models=models, seeds=seeds).report
        for title, model in found["models"].items():
            runs = model["runs"]
            yield {
                "set": folder.name,
                "rows": sum(found["rows"].values()),
                "model": title,
                "auc": [run["test"]["auc"] for run in runs],
                "logloss": statistics.mean(run["test"]["logloss"] for run in runs),
                "epochs": statistics.mean(len(run["history"]) for run in runs),
            }


def main():
    parser = output.parser(__doc__)
    click_sets.add_folders(parser)
    parser.add_argument("--models", default="lr,fm,ipnn", help="as for `fastrec compare`")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    measured = output.collect(rows(options.folders, options.models, options.seeds))
    output.finish(report.record("quality", "cpu", rows=measured), options.out)


if __name__ == "__main__":
    main()

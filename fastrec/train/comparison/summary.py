"""Makes a comparison's report from those of its runs."""

import statistics
from collections.abc import Sequence
from typing import Any

from fastrec.train import variants
from fastrec.train.metrics import METRIC_TITLES, Scores
from fastrec.train.task import Report

# The keys of a run's report that depend on the rows alone, and those that are the run's own.
_SHARED_KEYS = "data", "task", "backend", "columns", "notes", "unseen", "rows", "scored", "weight"
_RUN_KEYS = "seed", "seconds", "test", "paper", "repeats", "best_epoch", "settings", "history"


def summarise(reports: Sequence[Report], split_seed: int) -> Report:
    """Groups the runs by model. Each report is that of `train`, with the run's `seconds`."""
    by_title: dict[str, list[Report]] = {}
    for report in reports:
        by_title.setdefault(variants.title(report["model"], report["settings"]), []).append(report)
    return {
        **_pick(reports[0], _SHARED_KEYS),
        "seeds": sorted({report["seed"] for report in reports}),
        "split_seed": split_seed,
        **_pick(reports[0], ("mean", "baseline")),
        "models": {title: _summarise_model(runs) for title, runs in by_title.items()},
    }


def _summarise_model(runs: Sequence[Report]) -> Report:
    scores: Report = {
        key: _spread([run[key] for run in runs]) for key in ("test", "paper") if key in runs[0]
    }
    return {
        "model": runs[0]["model"],
        **scores,
        # The first run also pays for torch's lazy imports, which a median leaves out.
        "seconds": statistics.median(run["seconds"] for run in runs),
        "runs": [_pick(run, _RUN_KEYS) for run in runs],
    }


def _spread(runs: Sequence[Scores]) -> dict[str, Any]:
    names = [name for name in (*METRIC_TITLES, "mean_prediction") if name in runs[0]]
    return {name: mean_and_std([run[name] for run in runs]) for name in names}


def mean_and_std(values: Sequence[float]) -> dict[str, float | None]:
    """Returns the mean and the sample standard deviation. Each is None where it is not defined.

    >>> mean_and_std([1.0, 2.0, 3.0]), mean_and_std([1.0])
    ({'mean': 2.0, 'std': 1.0}, {'mean': 1.0, 'std': None})
    """
    if None in values:
        return {"mean": None, "std": None}
    std = statistics.stdev(values) if len(values) > 1 else None
    return {"mean": statistics.mean(values), "std": std}


def _pick(report: Report, keys: Sequence[str]) -> Report:
    return {key: report[key] for key in keys if key in report}

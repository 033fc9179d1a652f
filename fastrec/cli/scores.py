"""Prints a table of models' scores, for `train`, `evaluate` and `compare`."""

from collections.abc import Mapping, Sequence

from fastrec.cli.common import console, format_score, print_table
from fastrec.data.messages import plural
from fastrec.train.comparison.summary import mean_and_std
from fastrec.train.metrics import METRIC_TITLES, Scores


def print_scores(
    title: str,
    models: Mapping[str, Sequence[Scores]],
    weight: str | None = None,
    seconds: Mapping[str, float] | None = None,
) -> None:
    """Prints a row for each model, from its scores in one run or several, then describes the rows.

    `weight` is the column that the rows were weighted by, and `seconds` has the time of a run
    for the models that were timed.
    """
    first = next(iter(models.values()))
    metrics = [metric for metric in METRIC_TITLES if metric in first[0]]
    is_clicks = "positives" in first[0]
    header = [title, *(METRIC_TITLES[metric] for metric in metrics)]
    header += ["mean prediction", "true rate" if is_clicks else "mean label"]
    rows = []
    for name, runs in models.items():
        cells = [_mean_and_spread([run[metric] for run in runs]) for metric in metrics]
        cells += [_mean([run[key] for run in runs]) for key in ("mean_prediction", "mean_label")]
        if seconds:
            cells.append(f"{seconds[name]:,.2f}" if name in seconds else "")
        rows.append([name, *cells])
    print_table([*header, "seconds"] if seconds else header, rows)
    description = plural(first[0]["rows"], "row")
    if is_clicks:
        description = f"{plural(first[0]['positives'], 'positive')} in {description}"
    console().print(f"  {description}, weighted by {weight}" if weight else f"  {description}")
    if is_clicks and first[0]["auc"] is None:
        console(stderr=True).print("AUC needs rows of both labels, and these rows have one.")


def _mean_and_spread(values: Sequence[float]) -> str:
    mean, std = mean_and_std(values).values()
    return format_score(mean) if std is None else f"{format_score(mean)} ± {format_score(std)}"


def _mean(values: Sequence[float]) -> str:
    """Formats a mean. A click rate can be tiny, so one below 0.01 keeps three digits."""
    mean = mean_and_std(values)["mean"]
    return f"{mean:#.3g}" if mean and abs(mean) < 0.01 else format_score(mean)

"""Finds the label column, and infers whether it holds clicks or ratings."""

import dataclasses
from collections import Counter

import numpy as np
import pyarrow as pa

from fastrec.data import DataError
from fastrec.data.io.cells import Cells
from fastrec.data.io.dataset import Dataset
from fastrec.data.messages import spell_option
from fastrec.data.options import ColumnOptions
from fastrec.data.parsing.column import ColumnParser
from fastrec.data.parsing.labels import class_names, label_numbers
from fastrec.data.parsing.rules import Label
from fastrec.data.parsing.sample import gather_cells, infer_number_format, sample_rows
from fastrec.data.utils.strings import is_empty

USUAL_LABEL_NAMES = ("label", "click", "clicked", "is_click", "target", "rating", "y")
# If this share of the labels is 0, 1 or -1 they are clicks, and a stray other one is an error.
MIN_BINARY_SHARE = 0.9


def find_label_column(dataset: Dataset, name: str | None) -> str:
    """Returns the key of the named column, or else of the only one with a usual name."""
    if name is not None:
        return dataset.require_column(name, "label")
    if dataset.source.separate_label is not None:
        return dataset.source.separate_label
    present = [name for name in USUAL_LABEL_NAMES if name in dataset.names]
    if len(present) == 1:
        return present[0]
    if present:
        problem = f"both {' and '.join(present)}"
    else:
        problem = f"none of {', '.join(USUAL_LABEL_NAMES)}"
    raise DataError(
        f"{dataset.name} has {problem}; name the label with {spell_option('label')}. "
        f"{dataset.columns_hint()}"
    )


def infer_label(dataset: Dataset, column: str, options: ColumnOptions) -> Label:
    """Infers the task, the number format and any class names from a sample of the labels."""
    label = Label(column, options.task or "clicks")
    sample = gather_cells(dataset, column, sample_rows(np.ones(len(dataset), bool)))
    rules = infer_number_format(dataset, column, label.reading, sample)
    label = dataclasses.replace(label, reading=rules)
    if options.positive is not None:
        if options.task == "ratings":
            raise DataError(
                f"{spell_option('positive')} is for clicks, not {spell_option('task', 'ratings')}"
            )
        classes = _find_classes(dataset, column, str(options.positive))
        return dataclasses.replace(label, classes=classes)
    counts = np.where(is_empty(sample.texts), 0, sample.text_counts())
    values = label_numbers(ColumnParser(dataset, column, rules), sample)
    numeric_count = counts[~np.isnan(values)].sum()
    binary_count = counts[np.isin(values, (0, 1, -1))].sum()
    if 2 * numeric_count <= counts.sum() and options.task != "ratings":
        _reject_two_unusual_classes(dataset, column, sample)
    task = "clicks" if binary_count >= MIN_BINARY_SHARE * numeric_count else "ratings"
    return dataclasses.replace(label, task=options.task or task)


def _reject_two_unusual_classes(dataset: Dataset, column: str, sample: Cells) -> None:
    """Raises if the labels are two words, since only the user knows which is the click."""
    names = _count_classes(dataset, column)
    if len(names) == 2:
        written = dict(
            zip(class_names(sample.texts).to_pylist(), sample.texts.to_pylist(), strict=True)
        )
        both = " and ".join(repr(written.get(name, name)) for name in sorted(names))
        raise DataError(
            f"{dataset.name} has the labels {both}; name the one that is a click with "
            f"{spell_option('positive')}"
        )


def _find_classes(dataset: Dataset, column: str, positive: str) -> list[str]:
    """Returns the negative and the positive class. The commonest other name is the negative."""
    names = [name for name, _ in _count_classes(dataset, column).most_common()]
    click = class_names(pa.array([positive.strip()], pa.large_string()))[0].as_py()
    if click not in names:
        raise DataError(
            f"{dataset.name} has no label {positive!r} for {spell_option('positive')}. Its labels "
            f"are: {', '.join(names)[:400]}"
        )
    names.remove(click)
    return [names[0] if names else click, click]


def _count_classes(dataset: Dataset, column: str) -> Counter[str]:
    totals = Counter[str]()
    for cells in dataset.column(column):
        names = class_names(cells.texts).to_pylist()
        for name, count in zip(names, cells.text_counts().tolist(), strict=True):
            if name and count:
                totals[name] += count
    return totals

"""Which column is the label, whether it holds clicks or ratings, and its cells as targets."""

import dataclasses
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastrec.data import DataError
from fastrec.data.io.cells import Cells, blank
from fastrec.data.io.dataset import Dataset
from fastrec.data.messages import option, plural
from fastrec.data.options import Columns
from fastrec.data.tabular import numbers, spelling
from fastrec.data.tabular.fields import Label
from fastrec.data.tabular.sample import find_marks, sampled_rows, take_sample
from fastrec.data.tabular.values import ColumnReader

USUAL_NAMES = ("label", "click", "clicked", "is_click", "target", "rating", "y")
MOSTLY = 0.9
LARGEST_RATING = 1e15
_WORDS = {1: spelling.TRUE_WORDS, 0: spelling.FALSE_WORDS}


def find_column(dataset: Dataset, name: str | None) -> str:
    if name is not None:
        return dataset.find(name, "label")
    if dataset.source.has_separate_labels:
        return dataset.source.request.label
    found = [name for name in USUAL_NAMES if name in dataset.names]
    if len(found) != 1:
        problem = f"both {' and '.join(found)}" if found else f"none of {', '.join(USUAL_NAMES)}"
        raise DataError(
            f"{dataset.name} has {problem}; name the label with {option('label')}. "
            f"{dataset.listing()}"
        )
    return found[0]


def infer(dataset: Dataset, column: str, options: Columns) -> Label:
    """Labels that are nearly all 0, 1 or -1 are clicks, so that a stray one is refused."""
    label = Label(column, options.task or "clicks")
    sample = take_sample(dataset, column, sampled_rows(np.ones(len(dataset), bool)))
    label = dataclasses.replace(label, reading=find_marks(dataset, column, label.reading, sample))
    counts = np.bincount(sample.codes, minlength=len(sample.texts)) * ~blank(sample.texts)
    values = _numbers(ColumnReader(dataset, column, label.reading), sample)
    binary, numeric = counts[np.isin(values, (0, 1, -1))].sum(), counts[~np.isnan(values)].sum()
    if options.positive is not None:
        if options.task == "ratings":
            raise DataError(f"{option('positive')} is for clicks, not {option('task', 'ratings')}")
        return dataclasses.replace(label, classes=_classes(dataset, column, str(options.positive)))
    names = _class_counts(dataset, column) if 2 * numeric <= counts.sum() else {}
    if len(names) == 2 and options.task != "ratings":
        written = dict(
            zip(_class_names(sample.texts).to_pylist(), sample.texts.to_pylist(), strict=True)
        )
        both = " and ".join(repr(written.get(name, name)) for name in sorted(names))
        raise DataError(
            f"{dataset.name} has the labels {both}; name the "
            f"one that is a click with {option('positive')}"
        )
    task = "clicks" if binary >= MOSTLY * numeric else "ratings"
    return dataclasses.replace(label, task=options.task or task)


def read(dataset: Dataset, column: str, label: Label) -> np.ndarray:
    """Each row's target."""
    reader, negative = ColumnReader(dataset, column, label.reading), np.nan
    targets = np.empty(len(dataset), np.float32)
    for block, cells in enumerate(reader.blocks()):
        if cells.listed:
            raise DataError(f"{dataset.name} has lists as its {dataset.names[column]}")
        cells = cells.dense(dataset.spans[block].stop - dataset.spans[block].start)
        if label.classes:
            names = _class_names(cells.texts)
            values = spelling.among(names, label.classes[1:]).astype(np.float64)
            bad = ~spelling.among(names, label.classes)
            why = f"expected {' or '.join(map(repr, label.classes))}"
        elif label.task == "ratings":
            values = _numbers(reader, cells)
            bad, why = ~(np.abs(values) < LARGEST_RATING), "expected a number like 4.5"
            if reader.parse_numbers(cells).ambiguous.any():
                why += f", or else the file's decimal mark in {option('decimal')}"
        else:
            values = _numbers(reader, cells)
            negatives = values[np.isin(values, (0, -1))]
            if np.isnan(negative) and len(negatives):
                negative = negatives[0]  # the file's own spelling of no click
            values, bad = values == 1, (values != 1) & (values != negative)
            why = (
                "expected 0 or 1, or else -1 or 1 (in training, other numbers need "
                f"{option('task', 'ratings')}, and other names {option('positive')})"
            )
        dataset.refuse(block, column, cells, bad, why)
        targets[dataset.spans[block]] = values[cells.codes]
    return targets


def with_statistics(label: Label, targets: np.ndarray) -> Label:
    # Rounded, so that they do not depend on the order of the sum, and so on the file's format.
    mean, spread = (float(np.float32(f(targets, dtype=np.float64))) for f in (np.mean, np.std))
    return dataclasses.replace(label, mean=mean, spread=spread or 1.0)


def expect_both_classes(dataset: Dataset, targets: np.ndarray, training: np.ndarray) -> None:
    clicks = int(targets[training].sum())
    if 0 < clicks < training.sum():
        return
    which = "all" if clicks else "none"
    if targets.min() == targets.max():
        raise DataError(
            f"{dataset.name}: {which} of its {plural(len(targets), 'row')} are clicks; a model "
            "needs rows with a click and rows without"
        )
    raise DataError(
        f"{dataset.name}: {which} of the {plural(int(training.sum()), 'training row')} are clicks; "
        "give more rows, not sorted by label"
    )


def _numbers(reader: ColumnReader, cells: Cells) -> np.ndarray:
    """Numbers, with yes and true as 1. NaN where there is none."""
    values, lower = reader.parse_numbers(cells).values, pc.utf8_lower(cells.texts)
    for value, words in _WORDS.items():
        values[spelling.among(lower, words)] = value
    return values


def _class_names(texts: pa.Array) -> pa.Array:
    """Class names match in any letter case. A full stop may end the row, as in UCI's files."""
    names = numbers.canonical(numbers.parse(pc.utf8_rtrim(texts, "."), numbers.Marks))
    return pc.utf8_lower(spelling.canonical_words(names))


def _class_counts(dataset: Dataset, column: str) -> Counter[str]:
    found = Counter[str]()
    for cells in dataset.column(column):
        counts = np.bincount(cells.codes, minlength=len(cells.texts)).tolist()
        for name, count in zip(_class_names(cells.texts).to_pylist(), counts, strict=True):
            if name and count:
                found[name] += count
    return found


def _classes(dataset: Dataset, column: str, positive: str) -> list[str]:
    """The commonest other name is no click, so that a third name is refused by its line."""
    names = [name for name, _ in _class_counts(dataset, column).most_common()]
    click = _class_names(pa.array([positive.strip()], pa.large_string()))[0].as_py()
    if click not in names:
        raise DataError(
            f"{dataset.name} has no label {positive!r} for {option('positive')}. Its labels are: "
            f"{', '.join(names)[:400]}"
        )
    names.remove(click)
    return [names[0] if names else click, click]

"""Parses the label column into targets."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastrec.data import DataError
from fastrec.data.io.cells import Cells
from fastrec.data.io.dataset import Dataset
from fastrec.data.messages import spell_option
from fastrec.data.parsing import categories, numbers
from fastrec.data.parsing.column import ColumnParser
from fastrec.data.parsing.rules import Label
from fastrec.data.utils.strings import is_in

MAX_RATING = 1e15


def parse_targets(dataset: Dataset, column: str, label: Label) -> np.ndarray:
    """Returns each row's target: a rating, or 1 for a click and 0 for none."""
    parser = ColumnParser(dataset, column, label.reading)
    targets = np.empty(len(dataset), np.float32)
    no_click = np.nan  # 0 or -1, whichever the file uses first; the other is then an error
    for block, rows in enumerate(dataset.block_rows):
        cells = dataset.dense_cells(block, column)
        if cells.is_list:
            raise DataError(f"{dataset.name} has lists as its {dataset.names[column]}")
        if label.classes:
            negative, positive = label.classes
            names = class_names(cells.texts)
            values = is_in(names, [positive])
            is_invalid = ~is_in(names, label.classes)
            reason = f"expected {negative!r} or {positive!r}"
        elif label.task == "ratings":
            values = label_numbers(parser, cells)
            is_invalid = ~(np.abs(values) < MAX_RATING)
            reason = "expected a number like 4.5"
            if parser.parse_numbers(cells).ambiguous.any():
                reason += f", or else the file's decimal mark in {spell_option('decimal')}"
        else:
            written = label_numbers(parser, cells)
            negatives = written[np.isin(written, (0, -1))]
            if np.isnan(no_click) and len(negatives):
                no_click = negatives[0]
            values = written == 1
            is_invalid = (written != 1) & (written != no_click)
            reason = (
                "expected 0 or 1, or else -1 or 1 (in training, other numbers need "
                f"{spell_option('task', 'ratings')}, and other names {spell_option('positive')})"
            )
        dataset.reject_invalid(block, column, cells, is_invalid, reason)
        targets[rows] = values[cells.codes]
    return targets


def label_numbers(parser: ColumnParser, cells: Cells) -> np.ndarray:
    """Returns each text's number, or NaN. Words like yes and true are 1, and their opposites 0."""
    values = parser.parse_numbers(cells).values
    lower = pc.utf8_lower(cells.texts)
    values[is_in(lower, categories.TRUE_WORDS)] = 1
    values[is_in(lower, categories.FALSE_WORDS)] = 0
    return values


def class_names(texts: pa.Array) -> pa.Array:
    """Normalises class names: to lower case, and without the final full stop of UCI's files."""
    parsed = numbers.parse(pc.utf8_rtrim(texts, "."), get_format=numbers.NumberFormat)
    return pc.utf8_lower(categories.normalise_words(numbers.canonical(parsed)))

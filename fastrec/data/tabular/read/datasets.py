"""Reads the datasets for training, or the one to score."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastrec.data import DataError
from fastrec.data.io.cells import column_key
from fastrec.data.io.dataset import Dataset, read_dataset
from fastrec.data.io.request import ReadRequest
from fastrec.data.options import ColumnOptions, FileOptions, SplitOptions
from fastrec.data.parsing.labels import parse_targets
from fastrec.data.tabular.check import check_columns
from fastrec.data.tabular.fields import FeatureEncoding
from fastrec.data.tabular.read.labels import USUAL_LABEL_NAMES


def read_datasets(
    sources: Sequence[Any],
    files: FileOptions,
    options: ColumnOptions,
    split: SplitOptions,
    saved_encoding: FeatureEncoding | None,
    *,
    made_encoding: bool = False,
) -> list[Dataset | None]:
    """Reads the data to split, the validation data and the test data. The last two may be None.

    A saved encoding limits the columns to its own. But a resumed run that `made_encoding` itself
    reads those that it read at first, even unused ones, since its data's checksum covers them.
    """
    if saved_encoding is None:
        labels = USUAL_LABEL_NAMES if options.label is None else [column_key(options.label)]
        request = ReadRequest(labels, files, ignored=options.ignore, label=labels[0])
    else:
        request = _request_for_model(saved_encoding, files, options.label)
        if saved_encoding.nested_as_text:  # the checksum of format version 1 covers every column
            request = dataclasses.replace(request, only_expected=False)
        elif made_encoding:
            request = dataclasses.replace(request, only_expected=False, ignored=options.ignore)
    request = _also_expecting(request, split.time, options.weight)
    datasets: list[Dataset | None] = []
    for source in sources:
        if source is None:
            datasets.append(None)
            continue
        dataset = read_dataset(source, request)
        _check_has_rows(dataset)
        datasets.append(dataset)
        # Later libFM files get the fields of the first.
        request = dataclasses.replace(request, cuts=dataset.source.cuts)
    return datasets


def read_for_scoring(
    data: Any, files: FileOptions, encoding: FeatureEncoding, label: str | None, weight: str | None
) -> tuple[Dataset, np.ndarray | None]:
    """Reads the columns that the model uses, and `weight` if the data has it.

    Also returns the targets, if a `label` is named.
    """
    request = _request_for_model(encoding, files, label)
    dormant = {field.column for field in encoding.fields if field.dormant}
    request = dataclasses.replace(
        request, expected=set(request.expected) - dormant, keep_empty_rows=label is None
    )
    dataset = read_dataset(data, _also_expecting(request, weight))
    if len(dataset) or dataset.source.header:
        check_columns(dataset, encoding)
    if label is None:
        return dataset, None
    _check_has_rows(dataset)
    return dataset, parse_targets(dataset, dataset.require_column(label, "label"), encoding.label)


def _request_for_model(
    encoding: FeatureEncoding, files: FileOptions, label: str | None
) -> ReadRequest:
    """Asks for a trained model's columns and label, to be read as they were in training."""
    label = encoding.label.column if label is None else column_key(label)
    features = {field.column for field in encoding.fields}
    remembered_names = []
    if encoding.columns:
        remembered_names.append(encoding.columns)
        not_needed = {encoding.label.column, encoding.weight.column if encoding.weight else None}
        unlabelled = [x for x in encoding.columns if column_key(x) not in not_needed]
        if unlabelled and features.issuperset(map(column_key, unlabelled)):
            remembered_names.append(unlabelled)  # only the label and the weight can be gone
    return ReadRequest(
        {label, *features},
        files,
        only_expected=True,
        label=label,
        remembered_names=remembered_names,
        sparse_format=encoding.source_format if encoding.is_weighted else None,
        cuts=encoding.cuts,
        nested_as_text=encoding.nested_as_text,
    )


def _also_expecting(request: ReadRequest, *names: str | None) -> ReadRequest:
    keys = [column_key(name) for name in names if name]
    return dataclasses.replace(request, expected=[*request.expected, *keys])


def _check_has_rows(dataset: Dataset) -> None:
    if not len(dataset):
        raise DataError(f"{dataset.name} has no rows")

"""Gives each row of a parsed dataset its target and its split."""

import functools
from collections.abc import Sequence

import numpy as np

from fastrec.data import DataError
from fastrec.data.io.dataset import Dataset
from fastrec.data.messages import plural
from fastrec.data.options import ColumnOptions, SplitOptions
from fastrec.data.parsing.labels import parse_targets
from fastrec.data.parsing.row_times import parse_row_times
from fastrec.data.split import (
    SMALL_DATASET_ROWS,
    TEST,
    TRAINING,
    VALIDATION,
    assign_splits,
    resolve_split,
)
from fastrec.data.tabular.fields import FeatureEncoding
from fastrec.data.tabular.labelled import LabelledData
from fastrec.data.tabular.presets import preset_roles
from fastrec.data.tabular.read.labels import find_label_column, infer_label

VALIDATION_SHARE, TEST_SHARE = 0.1, 0.2


def label_and_split(
    datasets: Sequence[Dataset | None],
    options: ColumnOptions,
    split: SplitOptions,
    seed: int,
    saved_encoding: FeatureEncoding | None,
    *,
    is_update: bool,
    resumes: bool,
) -> LabelledData:
    """Parses the targets, and splits the first dataset. The arguments are those of `prepare`."""
    dataset, validation, test = datasets
    assert dataset is not None
    given = {VALIDATION: validation, TEST: test}
    held_out = {number: other for number, other in given.items() if other is not None}

    label_name = (
        saved_encoding.label.column if saved_encoding and options.label is None else options.label
    )
    label_column = find_label_column(dataset, label_name)
    label = saved_encoding.label if saved_encoding else infer_label(dataset, label_column, options)
    targets = parse_targets(dataset, dataset.require_column(label_column, "label"), label)

    is_small_update = is_update and len(dataset) < SMALL_DATASET_ROWS
    default = SplitOptions(
        "end" if preset_roles(dataset) else "random",  # Criteo's and Avazu's logs are in time order
        test_share=0 if is_update else TEST_SHARE,
        validation_share=0 if is_small_update else VALIDATION_SHARE,
    )
    split = resolve_split(
        split, default, has_validation=VALIDATION in held_out, has_test=TEST in held_out
    )
    time_column = dataset.require_column(split.time, "time") if split.time else None
    times = functools.partial(parse_row_times, dataset, time_column) if time_column else None
    splits = assign_splits(len(dataset), split, seed, times)

    is_training = splits == TRAINING
    if not is_training.any():
        raise DataError(f"{dataset.name}: the split leaves no rows to train on")
    if label.task == "clicks" and not resumes and not is_small_update:
        _check_both_classes(dataset, targets, is_training)
    return LabelledData(
        dataset=dataset,
        held_out=held_out,
        label=label,
        label_column=label_column,
        is_label_named=label_name is not None,
        targets=targets,
        splits=splits,
        is_training=is_training,
        time_column=time_column,
    )


def _check_both_classes(dataset: Dataset, targets: np.ndarray, is_training: np.ndarray) -> None:
    clicks, training_rows = int(targets[is_training].sum()), int(is_training.sum())
    if 0 < clicks < training_rows:
        return
    which = "all" if clicks else "none"
    if targets.min() == targets.max():
        raise DataError(
            f"{dataset.name}: {which} of its {plural(len(targets), 'row')} are clicks; a model "
            "needs rows with a click and rows without"
        )
    raise DataError(
        f"{dataset.name}: {which} of the {plural(training_rows, 'training row')} are clicks; "
        "give more rows, not sorted by label"
    )

"""Gives each row of a parsed dataset its target, its weight and its split."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from fastrec.data import DataError
from fastrec.data.io.dataset import Dataset
from fastrec.data.messages import plural, spell_option
from fastrec.data.options import ColumnOptions, SplitOptions
from fastrec.data.parsing.labels import parse_targets
from fastrec.data.parsing.row_times import parse_row_times
from fastrec.data.parsing.rules import Label, WeightColumn
from fastrec.data.parsing.weights import find_weight_column, parse_weights
from fastrec.data.split import (
    DROPPED,
    SMALL_DATASET_ROWS,
    TEST,
    TRAINING,
    VALIDATION,
    assign_splits,
    drop_negatives,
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
    if options.keep_negatives is not None and label.task != "clicks":
        raise DataError(
            f"{spell_option('keep_negatives')} is for clicks, but the labels of {dataset.name} "
            f"are {label.task}"
        )
    targets = parse_targets(dataset, dataset.require_column(label_column, "label"), label)
    weight = _find_weight(dataset, options.weight, label_column, saved_encoding)
    weights = parse_weights(dataset, weight)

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
    if weights is not None and not weights[is_training].any():
        raise DataError(f"{dataset.name}: the weight of every training row is 0")
    statistics = _with_statistics(label, targets, weights, is_training)
    if label.task == "clicks" and not resumes and not is_small_update:
        _check_both_classes(dataset, targets, is_training, statistics.mean)

    negative_share = 1.0
    if options.keep_negatives is not None:
        drop_negatives(splits, targets, options.keep_negatives, seed)
        is_training = splits == TRAINING
        negative_share = _kept_share(dataset, weights, is_training & (targets == 0), splits)
    return LabelledData(
        dataset=dataset,
        held_out=held_out,
        label=label if saved_encoding else statistics,
        label_column=label_column,
        is_label_named=label_name is not None,
        targets=targets,
        splits=splits,
        is_training=is_training,
        time_column=time_column,
        weight=weight,
        row_weights=weights,
        negative_share=negative_share,
    )


def _find_weight(
    dataset: Dataset, name: str | None, label_column: str, saved: FeatureEncoding | None
) -> WeightColumn | None:
    if not name:
        return None
    weight = find_weight_column(dataset, name, label_column, saved.weight if saved else None)
    if saved and any(field.column == weight.column for field in saved.fields):
        raise DataError(
            f"the column {name!r} is a field of the saved model, and so cannot be the weight"
        )
    return weight


def _with_statistics(
    label: Label, targets: np.ndarray, weights: np.ndarray | None, is_training: np.ndarray
) -> Label:
    """Records the mean and standard deviation of the training targets, before down-sampling."""
    targets = targets[is_training]
    if weights is None:
        mean, std = np.mean(targets, dtype=np.float64), np.std(targets, dtype=np.float64)
    else:
        weights = weights[is_training].astype(np.float64)
        mean = np.average(targets, weights=weights)
        std = np.sqrt(np.average(np.square(targets - mean), weights=weights))
    # Rounding to float32 hides the order of summation, which depends on the file's format.
    spread = float(np.float32(std)) or 1.0
    return dataclasses.replace(label, mean=float(np.float32(mean)), spread=spread)


def _kept_share(
    dataset: Dataset, weights: np.ndarray | None, is_kept: np.ndarray, splits: np.ndarray
) -> float:
    """Returns the share of the negative training rows' weight that the kept ones have."""
    kept, dropped = (
        np.count_nonzero(mask) if weights is None else weights[mask].sum(dtype=np.float64)
        for mask in (is_kept, splits == DROPPED)
    )
    if dropped and not kept:
        raise DataError(
            f"{dataset.name}: every negative row that {spell_option('keep_negatives')} keeps has "
            "the weight 0; keep more of them"
        )
    return float(kept / (kept + dropped)) if dropped else 1.0


def _check_both_classes(
    dataset: Dataset, targets: np.ndarray, is_training: np.ndarray, weighted_rate: float
) -> None:
    clicks, training_rows = int(targets[is_training].sum()), int(is_training.sum())
    if 0 < clicks < training_rows:
        if weighted_rate in (0, 1):
            raise DataError(
                f"{dataset.name}: the training rows {'without' if weighted_rate else 'with'} a "
                "click have no weight; a model needs rows with a click and rows without"
            )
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

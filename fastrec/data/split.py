"""Assigns rows to the training, validation and test splits."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from fastrec.data import DataError
from fastrec.data.messages import spell_option
from fastrec.data.options import SplitOptions
from fastrec.data.utils.arrays import ceil_div

TRAINING, VALIDATION, TEST = SPLITS = range(3)
SPLIT_NAMES = "training", "validation", "test"
DROPPED = len(SPLITS)  # marks a training row that down-sampling has left out
# A dataset with fewer rows is too small to validate on, or to judge a column or the labels by.
SMALL_DATASET_ROWS = 50
SHUFFLE_ROWS = 1 << 20  # rows that are shuffled at a time, which bounds the memory
MAX_SAMPLED_TIMES = 1 << 20  # from which the boundaries of a split by time are estimated

# Returns the rows' times block by block, afresh on each call, so they need not fit in memory.
TimeBlocks = Callable[[], Iterable[np.ndarray]]


def resolve_split(
    asked: SplitOptions, default: SplitOptions, *, has_validation: bool, has_test: bool
) -> SplitOptions:
    """Fills in from `default` what the user left open.

    A split that the user gave as a dataset of its own takes no share of the rows.
    """
    if asked.time and asked.split not in (None, "time"):
        raise DataError(
            f"{spell_option('time')} is for {spell_option('split', 'time')}, not {asked.split}"
        )

    def share(asked_share: float | None, default_share: float | None) -> float | None:
        return default_share if asked_share is None else asked_share

    return SplitOptions(
        split=asked.split or ("time" if asked.time else default.split),
        time=asked.time,
        test_share=0.0 if has_test else share(asked.test_share, default.test_share),
        validation_share=(
            0.0 if has_validation else share(asked.validation_share, default.validation_share)
        ),
    )


def assign_splits(
    row_count: int, split: SplitOptions, seed: int, times: TimeBlocks | None = None
) -> np.ndarray:
    """Returns TRAINING, VALIDATION or TEST for each row, in one byte each."""
    test_share, validation_share = split.test_share or 0, split.validation_share or 0
    test_start = row_count - round(row_count * test_share)
    validation_start = test_start - round(test_start * validation_share)
    if times is not None:
        return _assign_by_time(row_count, times, validation_start, test_start)
    splits = np.full(row_count, TRAINING, np.uint8)
    if split.split == "random":
        _hold_out_at_random(splits, validation_share, test_share, seed)
        return splits
    splits[test_start:] = TEST
    if split.split == "time":
        splits[validation_start:test_start] = VALIDATION
    else:
        _hold_out_at_random(splits[:test_start], validation_share, 0, seed)
    return splits


def _hold_out_at_random(
    splits: np.ndarray, validation_share: float, test_share: float, seed: int
) -> None:
    """Marks random elements of `splits` as VALIDATION and TEST, in place."""
    generator = np.random.default_rng(seed)
    for start in range(0, len(splits), SHUFFLE_ROWS):
        block = splits[start : start + SHUFFLE_ROWS]
        order = generator.permutation(len(block))
        test_count = round(len(block) * test_share)
        validation_count = round((len(block) - test_count) * validation_share)
        block[order[:validation_count]] = VALIDATION
        block[order[validation_count : validation_count + test_count]] = TEST


def drop_negatives(splits: np.ndarray, targets: np.ndarray, kept_share: float, seed: int) -> None:
    """Marks random negative training rows as DROPPED, in place, so that this share of them stay."""
    generator = np.random.default_rng([seed, DROPPED])  # a stream that the split does not use
    for start in range(0, len(splits), SHUFFLE_ROWS):
        rows = slice(start, start + SHUFFLE_ROWS)
        negatives = start + np.flatnonzero((splits[rows] == TRAINING) & (targets[rows] == 0))
        kept_count = math.ceil(len(negatives) * kept_share)
        splits[generator.permutation(negatives)[kept_count:]] = DROPPED


def _assign_by_time(
    row_count: int, times: TimeBlocks, validation_start: int, test_start: int
) -> np.ndarray:
    """Splits at the times that have these two ranks. Rows of one time stay in one split."""
    step = ceil_div(row_count, MAX_SAMPLED_TIMES)
    sample = np.sort(np.concatenate([block[::step].copy() for block in times()]))
    ranks = [start * len(sample) // row_count for start in (validation_start, test_start)]
    validation_time, test_time = np.append(sample, np.inf)[ranks]
    loses_training = validation_time <= sample[0]
    loses_validation = validation_start < test_start and validation_time == test_time
    if loses_training or loses_validation:
        raise DataError("too many rows have the same time for a split by it")
    splits = np.empty(row_count, np.uint8)
    start = 0
    for block in times():
        boundaries_passed = np.searchsorted([validation_time, test_time], block, side="right")
        splits[start : start + len(block)] = boundaries_passed
        start += len(block)
    return splits

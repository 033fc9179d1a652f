"""Removes duplicate reviews, and assigns the rest to training, validation and the test."""

from dataclasses import dataclass

import numpy as np

from fastrec.data import DataError
from fastrec.data.messages import plural
from fastrec.data.options import SplitOptions
from fastrec.data.reviews.records import Review, Reviews, to_records
from fastrec.data.split import SMALL_DATASET_ROWS, SPLITS, assign_splits, resolve_split

HELD_OUT_SHARE = 0.1  # of all reviews, for validation and again for the test
MIN_REVIEWS = 10


@dataclass(frozen=True)
class ReviewSplits:
    train: list[Review]
    validation: list[Review]
    test: list[Review]
    # The same two splits, but each is empty if the user gave it as a dataset of its own.
    drawn_validation: list[Review]
    drawn_test: list[Review]
    duplicate_count: int


def split_reviews(
    reviews: Reviews,
    validation: Reviews | None,
    test: Reviews | None,
    split: SplitOptions,
    seed: int,
    is_update: bool,
) -> ReviewSplits:
    """Splits at random into 80/10/10 by default, or 90/10 beside a given `test`.

    A review that equals another in user, item, rating and words is kept once, in the last of its
    splits: on both sides of a split, it would leak the target. An update to a trained model keeps
    no reviews for a test.
    """
    given_test = _distinct(test)
    given_validation = [review for review in _distinct(validation) if review not in given_test]
    given = {*given_test, *given_validation}
    positions = {review: row for review, row in _distinct(reviews).items() if review not in given}
    distinct = list(positions)
    minimum = 1 if is_update else MIN_REVIEWS
    if len(distinct) < minimum:
        raise DataError(
            f"{reviews.description} has {plural(len(distinct), 'distinct review')} outside the "
            f"test; expected {minimum}+"
        )

    test_share = 0 if is_update or test else HELD_OUT_SHARE
    is_small_update = is_update and len(distinct) < SMALL_DATASET_ROWS
    validation_share = 0 if is_small_update else HELD_OUT_SHARE / (1 - test_share)
    default = SplitOptions("random", test_share=test_share, validation_share=validation_share)
    split = resolve_split(split, default, has_validation=bool(validation), has_test=bool(test))
    times = None if reviews.times is None else reviews.times[list(positions.values())]
    assigned = assign_splits(len(distinct), split, seed, None if times is None else lambda: [times])
    train, drawn_validation, drawn_test = (
        [distinct[row] for row in np.flatnonzero(assigned == number)] for number in SPLITS
    )
    if not train:
        raise DataError(f"{reviews.description}: the split leaves no rows to train on")
    total = len(reviews) + len(validation or ()) + len(test or ())
    return ReviewSplits(
        train=train,
        validation=drawn_validation or given_validation,
        test=drawn_test or list(given_test),
        drawn_validation=drawn_validation,
        drawn_test=drawn_test,
        duplicate_count=total - len(distinct) - len(given),
    )


def _distinct(reviews: Reviews | None) -> dict[Review, int]:
    """Returns the distinct reviews in order of first occurrence, each with its last row."""
    return {review: row for row, review in enumerate(to_records(reviews))} if reviews else {}

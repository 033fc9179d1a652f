"""Test scores, and the MSE by how many training reviews a row's user, and its item, has."""

import statistics
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from fastrec.data.reviews.corpus import Corpus
from fastrec.train.metrics import Scores
from fastrec.train.objective import SquaredError

REVIEW_COUNT_GROUPS = {"0": 0, "1-2": 2, "3-5": 5, "6-10": 10, "11+": np.inf}  # by upper end


def score(predictions: Tensor, corpus: Corpus) -> Scores:
    """Scores predictions for the rows `corpus.scored`."""
    targets = corpus.scored.targets
    errors = (predictions - targets).square().numpy()
    users, items, _ = corpus.scored.inputs
    return {
        **SquaredError().scores([(predictions.expand_as(targets), targets, None)]),
        "by_user_reviews": _by_review_count(errors, corpus.user_documents.counts[users.numpy()]),
        "by_item_reviews": _by_review_count(errors, corpus.item_documents.counts[items.numpy()]),
    }


def _by_review_count(errors: np.ndarray, review_counts: np.ndarray) -> dict[str, Scores]:
    groups = np.searchsorted(list(REVIEW_COUNT_GROUPS.values()), review_counts)
    scores = {}
    for index, name in enumerate(REVIEW_COUNT_GROUPS):
        in_group = errors[groups == index]
        if len(in_group):
            scores[name] = {"rows": len(in_group), "mse": float(in_group.mean())}
    return scores


def pool(splits: Sequence[Scores]) -> Scores:
    """Combines several splits' scores: the mean of each, and each group's rows together."""
    sides = "by_user_reviews", "by_item_reviews"
    pooled: Scores = {
        name: statistics.mean(split[name] for split in splits)
        for name in splits[0]
        if name not in sides
    }
    for side in sides:
        pooled[side] = {}
        for name in REVIEW_COUNT_GROUPS:
            groups = [split[side][name] for split in splits if name in split[side]]
            if groups:
                rows = sum(group["rows"] for group in groups)
                total = sum(group["rows"] * group["mse"] for group in groups)
                pooled[side][name] = {"rows": rows, "mse": total / rows}
    return pooled

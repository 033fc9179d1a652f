"""Computes quantile buckets, and tests how the targets depend on a column's values."""

import numpy as np

from fastrec.data.tabular.fields import DEFAULT_MIN_COUNT

MIN_BUCKETS, MAX_BUCKETS = 4, 64
MIN_DISTINCT_VALUES = 30  # fewer are too few for a statistical test


def quantile_edges(values: np.ndarray) -> list[float]:
    """Returns the boundaries of quantile buckets. More values give more buckets.

    A spike, a value that would fill a bucket alone, gets its own, and the quantiles are taken
    without it. Each edge lies halfway between two values, so a value that is saved with fewer
    digits stays in its bucket.
    """
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    is_spike = counts * _bucket_count(int(counts.sum())) >= counts.sum()
    if len(distinct) < MIN_DISTINCT_VALUES:  # as with half stars, each frequent one gets a bucket
        is_spike |= counts >= DEFAULT_MIN_COUNT
    spikes = np.flatnonzero(is_spike)
    other_counts = np.where(is_spike, 0, counts)
    buckets = _bucket_count(int(other_counts.sum()))
    ranks = np.arange(1, buckets) * other_counts.sum() // buckets
    quantiles = np.searchsorted(np.cumsum(other_counts), ranks, side="right")
    # An edge goes above each of these distinct values.
    below = np.unique(np.concatenate([quantiles, spikes - 1, spikes]))
    below = below[(below >= 0) & (below < len(distinct) - 1)]
    return (distinct[below] / 2 + distinct[below + 1] / 2).tolist()


def _bucket_count(value_count: int) -> int:
    return int(np.clip(value_count**0.5 / 8, MIN_BUCKETS, MAX_BUCKETS))


def has_strong_effects(codes: np.ndarray, targets: np.ndarray, ordered: bool) -> bool:
    """Tests whether per-value effects explain over a third of the targets' variance.

    This estimates the between-value variance of a random-effects model. If the `codes` are
    `ordered`, it is measured between neighbours, which leaves out a trend that buckets can learn.
    """
    counts = np.bincount(codes)
    recurs = counts > 1
    if recurs.sum() < MIN_DISTINCT_VALUES:
        return False
    means = np.bincount(codes, targets) / np.maximum(counts, 1)
    within = np.square(targets - means[codes]).sum() / (counts[recurs] - 1).sum()
    noise = within * np.mean(1 / counts[recurs])  # the variance that a mean has by chance
    means = means[recurs]
    between = np.square(np.diff(means)).mean() / 2 if ordered else means.var(ddof=1)
    margin = 4 * noise * (3 / recurs.sum()) ** 0.5  # four standard errors
    return bool(between - noise - margin > targets.var() / 3)


def has_trend(
    values: np.ndarray, codes: np.ndarray, targets: np.ndarray, edges: list[float]
) -> bool:
    """Tests whether the values in a bucket have more similar targets than chance would give.

    This is a one-way ANOVA in which each distinct value counts once, so ids fail it however strong
    their own effects are. `targets[i]` belongs to `values[codes[i]]`.
    """
    if len(values) < MIN_DISTINCT_VALUES or not edges:
        return False
    means = np.bincount(codes, targets) / np.bincount(codes)
    buckets = np.searchsorted(edges, values)
    bucket_means = (np.bincount(buckets, means) / np.maximum(np.bincount(buckets), 1))[buckets]
    between = np.square(bucket_means - means.mean()).sum() / len(edges)
    within = np.square(means - bucket_means).sum() / max(1, len(values) - len(edges) - 1)
    return bool(between > within * (1 + 6 * (2 / len(edges)) ** 0.5))  # six standard deviations

"""What a sample's numbers and labels say about buckets and ids."""

import numpy as np

from fastrec.data.tabular.fields import USUAL_MIN_COUNT

FEWEST_BUCKETS, MOST_BUCKETS = 4, 64
FEWEST_VALUES = 30  # distinct ones; fewer are too few to compare their labels


def bucket_edges(values: np.ndarray) -> list[float]:
    """Quantiles, more of them for more values.

    A value that would fill a bucket alone gets one, and the others are shared out without it. So
    does each frequent one of a few values. Each edge lies halfway between two values, so a value
    saved with fewer digits stays in its bucket.
    """
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    buckets = int(np.clip(counts.sum() ** 0.5 / 8, FEWEST_BUCKETS, MOST_BUCKETS))
    is_spike = counts * buckets >= counts.sum()
    if len(distinct) < FEWEST_VALUES:  # as with ratings in half stars
        is_spike |= counts >= USUAL_MIN_COUNT
    spikes, running = np.flatnonzero(is_spike), np.cumsum(np.where(is_spike, 0, counts))
    others = running[-1] if len(running) else 0
    buckets = int(np.clip(others**0.5 / 8, FEWEST_BUCKETS, MOST_BUCKETS))
    quantiles = np.searchsorted(running, np.arange(1, buckets) * others // buckets, side="right")
    below = np.unique(np.concatenate([quantiles, spikes - 1, spikes]))
    below = below[(below >= 0) & (below < len(distinct) - 1)]
    return (distinct[below] / 2 + distinct[below + 1] / 2).tolist()


def values_matter_singly(codes: np.ndarray, targets: np.ndarray, ordered: bool) -> bool:
    """Whether each value has an effect of its own that explains a third of the targets' variance.

    Two rows then say more of a value than a shared id does. If the `codes` are `ordered`, the
    effect is measured between neighbours, which leaves out a trend that buckets can learn.
    """
    counts = np.bincount(codes)
    repeated = counts > 1
    if repeated.sum() < FEWEST_VALUES:
        return False
    means = np.bincount(codes, targets) / np.maximum(counts, 1)
    within = np.square(targets - means[codes]).sum() / (counts[repeated] - 1).sum()
    noise = within * np.mean(1 / counts[repeated])  # the variance that a mean has by chance
    means = means[repeated]
    effect = (np.square(np.diff(means)).mean() / 2 if ordered else means.var(ddof=1)) - noise
    margin = 4 * noise * (3 / repeated.sum()) ** 0.5  # four standard errors
    return bool(effect - margin > targets.var() / 3)


def has_trend(
    distinct: np.ndarray, codes: np.ndarray, targets: np.ndarray, edges: list[float]
) -> bool:
    """Whether values in one bucket have more alike targets than chance would give them.

    This is an analysis of variance in which each distinct value counts once, so ids fail it however
    strong their own effects are. Target i belongs to the value `distinct[codes[i]]`.
    """
    if len(distinct) < FEWEST_VALUES or not edges:
        return False
    means, buckets = (
        np.bincount(codes, targets) / np.bincount(codes),
        np.searchsorted(edges, distinct),
    )
    bucket_means = (np.bincount(buckets, means) / np.maximum(np.bincount(buckets), 1))[buckets]
    between = np.square(bucket_means - means.mean()).sum() / len(edges)
    within = np.square(means - bucket_means).sum() / max(1, len(distinct) - len(edges) - 1)
    return bool(between > within * (1 + 6 * (2 / len(edges)) ** 0.5))  # six standard deviations

"""Synthetic ids shaped like Criteo's: 39 fields, a few of which hold nearly all the rows."""

import torch

FIELDS, ROWS = 39, 2_100_000


def sizes(rows=ROWS, fields=FIELDS):
    """From a handful of ids to a quarter of the table, evenly on a log scale."""
    shares = torch.logspace(0, 5, fields, dtype=torch.float64)
    return (shares / shares.sum() * rows).ceil().clamp(min=3).long().tolist()


def ids(sizes, count, uniform=False):
    """Zipf's law within each field, with the popular ids scattered through it."""
    generator = torch.Generator().manual_seed(0)
    columns = []
    for size in sizes:
        ranks = ((size + 1) ** torch.rand(count, generator=generator)).long().clamp(1, size) - 1
        ranks = torch.randint(size, (count,), generator=generator) if uniform else ranks
        columns.append(torch.randperm(size, generator=generator)[ranks])
    return torch.stack(columns, 1)


def offsets(sizes):
    return torch.tensor([0, *sizes[:-1]]).cumsum(0)


def clicks(sizes, ids):
    """Labels from a hidden factorization machine."""
    generator = torch.Generator().manual_seed(1)
    hidden = torch.randn(sum(sizes), 3, generator=generator)
    sums = torch.nn.functional.embedding_bag(ids + offsets(sizes), hidden, mode="sum")
    effects = torch.stack([sums[:, 0], sums[:, 1] * sums[:, 2]])
    logits = ((effects - effects.mean(1, keepdim=True)) / effects.std(1, keepdim=True)).sum(0) - 1.3
    return torch.bernoulli(logits.sigmoid(), generator=generator)

"""Synthetic ids shaped like Criteo's: 39 fields, a few of which hold most of the table."""

import torch

FIELDS, TABLE_ROWS = 39, 2_100_000


def field_sizes(table_rows=TABLE_ROWS):
    """Returns sizes from a handful of ids to a quarter of the table, evenly on a log scale."""
    shares = torch.logspace(0, 5, FIELDS, dtype=torch.float64)
    return (shares / shares.sum() * table_rows).ceil().clamp(min=3).long().tolist()


def offsets(sizes):
    """Returns each field's first row in the table."""
    return torch.tensor([0, *sizes[:-1]]).cumsum(0)


def draw_ids(sizes, count, uniform=False):
    """Draws `[count, fields]` ids by Zipf's law, with the popular ids scattered through a field."""
    generator = torch.Generator().manual_seed(0)
    columns = []
    for size in sizes:
        ranks = ((size + 1) ** torch.rand(count, generator=generator)).long().clamp(1, size) - 1
        if uniform:
            ranks = torch.randint(size, (count,), generator=generator)
        columns.append(torch.randperm(size, generator=generator)[ranks])
    return torch.stack(columns, 1)


def draw_labels(sizes, ids):
    """Draws clicks from a hidden factorization machine."""
    generator = torch.Generator().manual_seed(1)
    hidden = torch.randn(sum(sizes), 3, generator=generator)
    sums = torch.nn.functional.embedding_bag(ids + offsets(sizes), hidden, mode="sum")
    effects = torch.stack([sums[:, 0], sums[:, 1] * sums[:, 2]])
    logits = ((effects - effects.mean(1, keepdim=True)) / effects.std(1, keepdim=True)).sum(0) - 1.3
    return torch.bernoulli(logits.sigmoid(), generator=generator)

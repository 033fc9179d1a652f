"""Seeded synthetic data with known structure."""

import itertools

import numpy as np
import torch

from fastrec.data.options import Split
from fastrec.data.reviews.reader import Reviews
from fastrec.data.rows import Rows
from fastrec.data.split import assign
from fastrec.data.tabular.fields import FIRST_VALUE, Encoding, Field, Label, Vocabulary
from fastrec.data.tabular.splits import ClickData


def _popular_ids(generator: np.random.Generator, size: int, count: int) -> np.ndarray:
    """Ids with a long tail, as real ones have."""
    weights = 1 / np.arange(5, size + 5)
    return generator.choice(size, count, p=weights / weights.sum())


def synthetic_clicks(rows: int = 60_000, fields: int = 8, seed: int = 0) -> ClickData:
    """Clicks that depend a little on single fields, and mostly on inner products of hidden vectors.

    One set of vectors links every pair of fields, as in a factorization machine; another links only
    neighbours. The vectors are centred, so a linear model can learn nothing of the pairs.
    """
    generator = np.random.default_rng(seed)
    sizes = [(10, 40, 20, 30)[i % 4] for i in range(fields)]
    ids = np.stack([_popular_ids(generator, size, rows) for size in sizes], axis=1)

    def hidden(rank: int) -> list[np.ndarray]:
        found = [generator.normal(size=(size, rank))[ids[:, i]] for i, size in enumerate(sizes)]
        return [vectors - vectors.mean(0) for vectors in found]

    single = sum(vectors[:, 0] for vectors in hidden(1))
    every = sum((a * b).sum(1) for a, b in itertools.combinations(hidden(12), 2))
    own = hidden(2)
    neighbours = sum((a * b).sum(1) for a, b in zip(own[::2], own[1::2], strict=False))
    effects = [(0.7, single), (2.4, every), (0.8, neighbours)]
    logits = sum(weight * effect / np.std(effect) for weight, effect in effects) - 1.5
    labels = generator.logistic(size=rows) < logits
    every_row = Rows((torch.from_numpy(ids + FIRST_VALUE),), torch.from_numpy(labels).float())
    parts = assign(rows, Split("end", None, 0.2, 0.1), seed)
    train, validation, test = (every_row.take(np.flatnonzero(parts == p)) for p in range(3))
    columns = [Field(f"f{i}", "categorical", vocabulary=_numerals(n)) for i, n in enumerate(sizes)]
    encoding = Encoding(
        Label("label", "clicks", train.targets.mean().item()), columns, [1] * fields
    )
    return ClickData("synthetic click log", encoding, train, validation, test)


def _numerals(count: int) -> Vocabulary:
    """The values 0, 1, ..."""
    texts = [str(number).encode() for number in range(count)]
    text, offsets = np.frombuffer(b"".join(texts), np.uint8), np.cumsum([0, *map(len, texts)])
    ids = np.arange(count, dtype=np.int32) + FIRST_VALUE
    return Vocabulary(text, offsets, ids, np.ones(count, np.int64))


def synthetic_reviews(
    count: int = 6000, users: int = 1500, items: int = 500, seed: int = 0
) -> Reviews:
    """Reviews in made-up words that give away how kind the user is, and how good the item.

    Users also like some topics more than others, and write about them. Many have few reviews.
    """
    generator = np.random.default_rng(seed)
    topics = 4
    kindness, quality = generator.normal(0, 0.6, users), generator.normal(0, 0.6, items)
    favourite, topic = (
        generator.integers(topics, size=users),
        generator.integers(topics, size=items),
    )
    user, item = _popular_ids(generator, users, count), _popular_ids(generator, items, count)
    liking = 3.3 + kindness[user] + quality[item] + 0.8 * (favourite[user] == topic[item])
    ratings = np.clip(np.round(liking + generator.normal(0, 0.4, count)), 1, 5).astype(np.float32)

    def text(u: int, i: int) -> str:
        tone, verdict = (
            round(2 * x + generator.normal(0, 0.3)) + 9 for x in (kindness[u], quality[i])
        )
        telling = [f"tone{tone}", f"verdict{verdict}", f"likes{favourite[u]}", f"about{topic[i]}"]
        filler = [f"word{w}" for w in _popular_ids(generator, 500, int(generator.integers(5, 25)))]
        return " ".join(generator.permutation(telling + filler))

    texts = [text(u, i) for u, i in zip(user, item, strict=True)]
    names = [f"user{u}" for u in user], [f"item{i}" for i in item]
    return Reviews("synthetic reviews", *names, ratings, texts)

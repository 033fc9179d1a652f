"""Generates seeded synthetic data whose structure is known."""

import itertools

import numpy as np
import torch

from fastrec.data.options import SplitOptions
from fastrec.data.parsing.rules import Label
from fastrec.data.reviews.records import Reviews
from fastrec.data.rows import Rows
from fastrec.data.split import SPLITS, assign_splits
from fastrec.data.tabular.encoded import EncodedData
from fastrec.data.tabular.fields import FIRST_VALUE_ID, FeatureEncoding, Field, Vocabulary


def _long_tailed_ids(generator: np.random.Generator, size: int, count: int) -> np.ndarray:
    """Draws `count` ids below `size`, with Zipf-like frequencies as real ones have."""
    weights = 1 / np.arange(5, size + 5)
    return generator.choice(size, count, p=weights / weights.sum())


def synthetic_clicks(rows: int = 60_000, fields: int = 8, seed: int = 0) -> EncodedData:
    """Generates clicks that depend a little on single fields, and mostly on pairs of them.

    A pair's effect is the inner product of two latent vectors. One set of vectors links every pair
    of fields, as in a factorization machine; another links only neighbours. The vectors are
    centred, so a linear model can learn nothing of the pairs.
    """
    generator = np.random.default_rng(seed)
    sizes = [(10, 40, 20, 30)[i % 4] for i in range(fields)]
    ids = np.stack([_long_tailed_ids(generator, size, rows) for size in sizes], axis=1)

    def latent_vectors(rank: int) -> list[np.ndarray]:
        """Draws a vector for each id, and returns each field's as `[rows, rank]`."""
        by_field = [generator.normal(size=(size, rank))[ids[:, i]] for i, size in enumerate(sizes)]
        return [vectors - vectors.mean(0) for vectors in by_field]

    linear = sum(vectors[:, 0] for vectors in latent_vectors(1))
    all_pairs = sum((a * b).sum(1) for a, b in itertools.combinations(latent_vectors(12), 2))
    local = latent_vectors(2)
    neighbours = sum((a * b).sum(1) for a, b in zip(local[::2], local[1::2], strict=False))
    effects = [(0.7, linear), (2.4, all_pairs), (0.8, neighbours)]
    logits = sum(weight * effect / np.std(effect) for weight, effect in effects) - 1.5
    labels = generator.logistic(size=rows) < logits
    all_rows = Rows((torch.from_numpy(ids + FIRST_VALUE_ID),), torch.from_numpy(labels).float())
    splits = assign_splits(rows, SplitOptions("end", test_share=0.2, validation_share=0.1), seed)
    train, validation, test = (all_rows.take(np.flatnonzero(splits == x)) for x in SPLITS)
    id_fields = [
        Field(f"f{i}", "categorical", vocabulary=_numeral_vocabulary(n))
        for i, n in enumerate(sizes)
    ]
    label = Label("label", "clicks", mean=train.targets.mean().item())
    encoding = FeatureEncoding(label, id_fields, widths=[1] * fields)
    return EncodedData("synthetic click log", encoding, train, validation, test)


def _numeral_vocabulary(count: int) -> Vocabulary:
    """Builds the vocabulary of the texts "0", "1" and so on."""
    texts = [str(number).encode() for number in range(count)]
    text, offsets = np.frombuffer(b"".join(texts), np.uint8), np.cumsum([0, *map(len, texts)])
    ids = np.arange(count, dtype=np.int32) + FIRST_VALUE_ID
    return Vocabulary(text, offsets, ids, np.ones(count, np.int64))


def synthetic_reviews(
    count: int = 6000, users: int = 1500, items: int = 500, seed: int = 0
) -> Reviews:
    """Generates reviews in made-up words that reveal how kind the user is, and how good the item.

    Users also like some topics more than others, and write about them. Many have few reviews.
    """
    generator = np.random.default_rng(seed)
    topics = 4
    kindness, quality = generator.normal(0, 0.6, users), generator.normal(0, 0.6, items)
    favourite = generator.integers(topics, size=users)
    topic = generator.integers(topics, size=items)
    user = _long_tailed_ids(generator, users, count)
    item = _long_tailed_ids(generator, items, count)
    liking = 3.3 + kindness[user] + quality[item] + 0.8 * (favourite[user] == topic[item])
    ratings = np.clip(np.round(liking + generator.normal(0, 0.4, count)), 1, 5).astype(np.float32)

    def text(u: int, i: int) -> str:
        tone, verdict = (
            round(2 * x + generator.normal(0, 0.3)) + 9 for x in (kindness[u], quality[i])
        )
        signal = [f"tone{tone}", f"verdict{verdict}", f"likes{favourite[u]}", f"about{topic[i]}"]
        filler = [
            f"word{w}" for w in _long_tailed_ids(generator, 500, int(generator.integers(5, 25)))
        ]
        return " ".join(generator.permutation(signal + filler))

    texts = [text(u, i) for u, i in zip(user, item, strict=True)]
    user_names, item_names = [f"user{u}" for u in user], [f"item{i}" for i in item]
    return Reviews("synthetic reviews", user_names, item_names, ratings, texts)

"""Word vectors for a vocabulary: from a word2vec or GloVe file, or trained on the reviews."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastrec.data import DataError
from fastrec.data.words import UNKNOWN, Vocabulary, fold

# Vectors from a small corpus crowd into a few directions. Each one's spread gets this power.
EVENNESS = 0.3


def train_vectors(
    texts: Sequence[list[str]], vocabulary: Vocabulary, dim: int, seed: int
) -> Tensor:
    from gensim.models import Word2Vec  # slow to import, and a saved model has no need of it

    known = [[word for word in text if word in vocabulary.ids] for text in texts]
    # More workers would make the result depend on their timing.
    model = Word2Vec(known, vector_size=dim, min_count=1, seed=seed, workers=1)
    return _table(model.wv, vocabulary, seed)[0]


def read_vectors(path: Path, vocabulary: Vocabulary, seed: int) -> tuple[Tensor, int]:
    """The table, and how many of the vocabulary's words the file has. `.bin` files are binary."""
    import smart_open
    from gensim.models import KeyedVectors

    if not path.is_file():
        raise DataError(f"{path} is not a file")
    name = str(path.resolve())
    try:
        with smart_open.open(name, "rb") as file:
            first = file.readline(1 << 20).split()
        counted = len(first) == 2 and first[1].isdigit()  # GloVe files have no such line
        found = KeyedVectors.load_word2vec_format(
            name, binary=".bin" in path.suffixes, no_header=not counted, unicode_errors="replace"
        )
    except (ValueError, EOFError, OSError, TypeError) as error:
        raise DataError(f"{path} cannot be read as word2vec or GloVe vectors: {error}") from None
    table, matched = _table(found, vocabulary, seed)
    if not matched or not table.isfinite().all():
        problem = "vectors that are not finite" if matched else "none of the reviews' words"
        raise DataError(f"{path} has {problem}")
    return table, matched


def random_vectors(count: int, dim: int, seed: int) -> np.ndarray:
    """Of about length 1, but for the unknown word's."""
    table = np.random.default_rng(seed).normal(0, dim**-0.5, (count, dim))
    table[UNKNOWN] = 0
    return table


def _table(vectors: Any, vocabulary: Vocabulary, seed: int) -> tuple[Tensor, int]:
    """Vectors are centred, evened out and scaled to length 1: one learning rate suits any source.

    Words without a vector get a random one, and the unknown word gets zeros.
    """
    rows: dict[int, int] = {}
    for row, word in enumerate(vectors.index_to_key):
        if word and (id_ := vocabulary.ids.get(fold(word))):
            rows.setdefault(id_, row)  # files list the commonest spelling first
    table = random_vectors(len(vocabulary), vectors.vector_size, seed)
    if rows:
        found = vectors.vectors[list(rows.values())] - vectors.vectors.mean(0)
        left, spread, right = np.linalg.svd(found, full_matrices=False)
        found = left * spread**EVENNESS @ right
        table[list(rows)] = found / np.maximum(np.linalg.norm(found, axis=1, keepdims=True), 1e-12)
    return torch.from_numpy(table).float(), len(rows)

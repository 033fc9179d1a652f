"""Word vectors for a vocabulary: from a word2vec or GloVe file, or trained on the reviews."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fastrec.data import DataError
from fastrec.data.reviews.words import UNKNOWN, Vocabulary, fold

# Vectors from a small corpus crowd into a few directions. Each one's spread gets this power.
EVENNESS = 0.3


def train_vectors(
    texts: Sequence[list[str]], vocabulary: Vocabulary, dim: int, seed: int
) -> Tensor:
    from gensim.models import Word2Vec  # slow to import, and a saved model has no need of it

    known = [[word for word in text if word in vocabulary.ids] for text in texts]
    # More workers would make the result depend on their timing.
    model = Word2Vec(known, vector_size=dim, min_count=1, seed=seed, workers=1)
    vectors = zip(model.wv.index_to_key, model.wv.vectors, strict=True)
    return _table(*_select(vectors, vocabulary), vocabulary, seed)


def read_vectors(path: Path, vocabulary: Vocabulary, seed: int) -> tuple[Tensor, int]:
    """The table, and how many of the vocabulary's words the file has. Only those are held."""
    # Models of synthetic rows train without smart_open, which this module needs.
    from fastrec.data.io.vectors import stream_vectors, unreadable

    if path.is_dir() or not path.exists():
        raise DataError(f"{path} is not a file")
    with np.errstate(over="ignore", invalid="ignore"):  # such numbers are refused just below
        found, mean = _select(stream_vectors(path), vocabulary)
    if not np.isfinite(mean).all():
        raise unreadable(path, "some of its numbers are not finite")
    if not found:
        raise DataError(f"{path} has none of the reviews' words")
    return _table(found, mean, vocabulary, seed), len(found)


def random_vectors(count: int, dim: int, seed: int) -> np.ndarray:
    """Of about length 1, but for the unknown word's."""
    table = np.random.default_rng(seed).normal(0, dim**-0.5, (count, dim))
    table[UNKNOWN] = 0
    return table


def _select(
    vectors: Iterable[tuple[str, np.ndarray]], vocabulary: Vocabulary
) -> tuple[dict[int, np.ndarray], np.ndarray]:
    """The vectors of the vocabulary's words by id, and the mean of all vectors, in one pass."""
    found: dict[int, np.ndarray] = {}
    total, count = np.zeros((), np.float32), 0
    for word, vector in vectors:
        total, count = total + vector, count + 1
        id_ = vocabulary.ids.get(fold(word))
        if id_ and id_ not in found:  # files list the commonest spelling first
            found[id_] = vector.copy()  # a view would keep the reader's buffer alive
    return found, total / count


def _table(
    found: dict[int, np.ndarray], mean: np.ndarray, vocabulary: Vocabulary, seed: int
) -> Tensor:
    """Vectors are centred, evened out and scaled to length 1: one learning rate suits any source.

    Words without a vector get a random one, and the unknown word gets zeros.
    """
    table = random_vectors(len(vocabulary), len(mean), seed)
    if found:
        centred = np.stack(list(found.values())) - mean
        left, spread, right = np.linalg.svd(centred, full_matrices=False)
        evened = left * spread**EVENNESS @ right
        lengths = np.linalg.norm(evened, axis=1, keepdims=True)
        table[list(found)] = evened / np.maximum(lengths, 1e-12)
    return torch.from_numpy(table).float()

"""Builds a vocabulary's embedding table: from a word2vec or GloVe file, or by training word2vec."""

import importlib.util
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fastrec.data import DataError
from fastrec.data.io.formats.word_vectors import stream_vectors, unreadable
from fastrec.data.messages import spell_option
from fastrec.data.reviews.words import OOV_ID, Vocabulary, normalise

# Vectors from a small corpus crowd into a few directions. They are partly whitened, by raising
# their singular values to this power.
WHITENING_POWER = 0.3


def require_gensim() -> None:
    """Raises an error that says what to do if gensim, which trains word2vec, is not installed."""
    if importlib.util.find_spec("gensim") is None:
        raise DataError(
            "training word vectors needs gensim, which is not installed. In a clone of fastrec, "
            "run: python tools/install_gensim.py. Or give a word2vec or GloVe file with "
            f"{spell_option('vectors')}"
        )


def train_vectors(
    texts: Sequence[list[str]], vocabulary: Vocabulary, dim: int, seed: int
) -> Tensor:
    """Trains word2vec on the texts, and returns the embedding table."""
    require_gensim()
    from gensim.models import Word2Vec  # slow to import, and a saved model has no need of it

    known = [[word for word in text if word in vocabulary.ids] for text in texts]
    # More workers would make the result depend on their timing.
    model = Word2Vec(known, vector_size=dim, min_count=1, seed=seed, workers=1)
    vectors = zip(model.wv.index_to_key, model.wv.vectors, strict=True)
    return _build_table(*_select_vectors(vectors, vocabulary), vocabulary, seed)


def read_vectors(path: Path, vocabulary: Vocabulary, seed: int) -> tuple[Tensor, int]:
    """Returns the embedding table, and how many of the vocabulary's words the file has.

    The file is streamed, and only those words' vectors are kept in memory.
    """
    if path.is_dir() or not path.exists():
        raise DataError(f"{path} is not a file")
    with np.errstate(over="ignore", invalid="ignore"):  # such numbers are refused just below
        found, mean = _select_vectors(stream_vectors(path), vocabulary)
    if not np.isfinite(mean).all():
        raise unreadable(path, "some of its numbers are not finite")
    if not found:
        raise DataError(f"{path} has none of the reviews' words")
    return _build_table(found, mean, vocabulary, seed), len(found)


def random_vectors(count: int, dim: int, seed: int) -> np.ndarray:
    """Draws vectors of about unit length. The out-of-vocabulary id gets zeros."""
    table = np.random.default_rng(seed).normal(0, dim**-0.5, (count, dim))
    table[OOV_ID] = 0
    return table


def _select_vectors(
    vectors: Iterable[tuple[str, np.ndarray]], vocabulary: Vocabulary
) -> tuple[dict[int, np.ndarray], np.ndarray]:
    """Returns the vocabulary's vectors by id, and the mean of all vectors, in one pass."""
    found: dict[int, np.ndarray] = {}
    total, count = np.zeros((), np.float32), 0
    for word, vector in vectors:
        total, count = total + vector, count + 1
        id_ = vocabulary.ids.get(normalise(word))
        if id_ and id_ not in found:  # files list the commonest spelling first
            found[id_] = vector.copy()  # a view would keep the reader's buffer alive
    return found, total / count


def _build_table(
    found: dict[int, np.ndarray], mean: np.ndarray, vocabulary: Vocabulary, seed: int
) -> Tensor:
    """Centres, whitens and normalises the vectors, so that one learning rate suits any source.

    Words without a vector get a random one, and the out-of-vocabulary id gets zeros.
    """
    table = random_vectors(len(vocabulary), len(mean), seed)
    if found:
        centred = np.stack(list(found.values())) - mean
        u, singular_values, vt = np.linalg.svd(centred, full_matrices=False)
        whitened = (u * singular_values**WHITENING_POWER) @ vt
        lengths = np.linalg.norm(whitened, axis=1, keepdims=True)
        table[list(found)] = whitened / np.maximum(lengths, 1e-12)
    return torch.from_numpy(table).float()

"""Word vectors for a vocabulary: from a word2vec or GloVe file, or trained on the reviews."""

import lzma
import zlib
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
DENSEST = 100  # numbers in a byte; far more than any compressed file of real vectors has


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
    if not path.is_file():
        raise DataError(f"{path} is not a file")
    if path.suffix.lower() == ".zip":
        raise DataError(f"{path} is an archive; unpack it, and name one of its files")
    try:
        found = _load(path)
    except (
        ValueError,
        EOFError,
        OSError,
        NotImplementedError,
        lzma.LZMAError,
        zlib.error,
    ) as error:
        raise DataError(f"{path} cannot be read as word2vec or GloVe vectors: {error}") from None
    except MemoryError:
        raise DataError(f"{path} has more vectors than memory holds") from None
    table, matched = _table(found, vocabulary, seed)
    if not matched:
        raise DataError(f"{path} has none of the reviews' words")
    return table, matched


def _load(path: Path) -> Any:
    """gensim allocates what a header claims before it reads on, so the claim is checked first."""
    import smart_open
    from gensim.models import KeyedVectors

    name = str(path.resolve())
    with smart_open.open(name, "rb") as file:
        first = file.readline(1 << 20).split()
    counted = len(first) == 2 and first[1].isdigit()  # GloVe files have no such line
    count, dim = map(int, first) if counted else (1, len(first) - 1)
    if min(count, dim) < 1:
        raise ValueError("line 1 has neither their count and size, nor a word and its numbers")
    if count * dim > DENSEST * (size := path.stat().st_size):
        raise ValueError(f"line 1 claims {count:,} of size {dim:,}, but there are {size:,} bytes")
    found = KeyedVectors.load_word2vec_format(
        name, binary=".bin" in path.suffixes, no_header=not counted, unicode_errors="replace"
    )
    if not np.isfinite(found.vectors.mean(0)).all():
        raise ValueError("some of its numbers are not finite")
    return found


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

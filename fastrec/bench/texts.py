"""Tokens to time the text encoder on. Its speed depends on how often words repeat."""

import functools
import os
from pathlib import Path

import torch
from torch import Tensor

SYNTHETIC_WORDS = 20_000


def _reviews() -> Path | None:
    path = Path(os.environ.get("FASTREC_DATA", "")) / "reviews" / "Musical_Instruments_5.json.gz"
    return path if "FASTREC_DATA" in os.environ and path.is_file() else None


def source() -> str:
    return "real reviews" if _reviews() else "synthetic text"


@functools.cache
def _real(path: Path) -> tuple[Tensor, int]:
    from fastrec.data.reviews import read_reviews
    from fastrec.data.reviews.words import Vocabulary, tokenize

    texts = [tokenize(text) for text in read_reviews(path).texts]
    vocabulary = Vocabulary.of(texts, min_count=1)
    return torch.tensor([id_ for text in texts for id_ in vocabulary.encode(text)]), len(vocabulary)


def make(batch: int, length: int, all_different: bool) -> tuple[Tensor, int]:
    """Full rows of tokens, and the size of their vocabulary."""
    generator, count = torch.Generator().manual_seed(0), batch * length
    if all_different:
        return torch.randperm(count, generator=generator).view(batch, length), count
    if path := _reviews():
        stream, words = _real(path)
        starts = torch.randint(len(stream) - length, (batch, 1), generator=generator)
        return stream[starts + torch.arange(length)], words
    zipf = (torch.arange(SYNTHETIC_WORDS) + 3.0) ** -1.25  # repeats about as often as reviews do
    tokens = torch.multinomial(zipf, count, replacement=True, generator=generator)
    return tokens.view(batch, length), SYNTHETIC_WORDS

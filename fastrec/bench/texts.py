"""Tokens to time the text encoder on, whose speed depends on how often words repeat."""

import functools
import os
from pathlib import Path

import torch
from torch import Tensor

SYNTHETIC_WORDS = 20_000


def reviews_path() -> Path | None:
    """Finds Amazon's Musical Instruments reviews in the folder that `FASTREC_DATA` names."""
    path = Path(os.environ.get("FASTREC_DATA", "")) / "reviews" / "Musical_Instruments_5.json.gz"
    return path if "FASTREC_DATA" in os.environ and path.is_file() else None


def source() -> str:
    return "real reviews" if reviews_path() else "synthetic text"


@functools.cache
def _review_tokens(path: Path) -> tuple[Tensor, int]:
    """Returns all the reviews as one stream of tokens, and the size of their vocabulary."""
    from fastrec.data.reviews import read_reviews
    from fastrec.data.reviews.words import Vocabulary, tokenize

    texts = [tokenize(text) for text in read_reviews(path).texts]
    vocabulary = Vocabulary.from_texts(texts, min_count=1)
    return torch.tensor([id_ for text in texts for id_ in vocabulary.encode(text)]), len(vocabulary)


def make_tokens(batch: int, length: int, distinct: bool = False) -> tuple[Tensor, int]:
    """Returns full rows of tokens `[batch, length]`, and the size of their vocabulary."""
    generator, count = torch.Generator().manual_seed(0), batch * length
    if distinct:
        return torch.randperm(count, generator=generator).view(batch, length), count
    path = reviews_path()
    if path:
        stream, words = _review_tokens(path)
        starts = torch.randint(len(stream) - length, (batch, 1), generator=generator)
        return stream[starts + torch.arange(length)], words
    zipf = (torch.arange(SYNTHETIC_WORDS) + 3.0) ** -1.25  # repeats about as often as reviews do
    tokens = torch.multinomial(zipf, count, replacement=True, generator=generator)
    return tokens.view(batch, length), SYNTHETIC_WORDS

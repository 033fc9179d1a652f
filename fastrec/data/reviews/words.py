"""Splits text into words, and maps words to ids."""

import functools
import itertools
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

# Scripts written without spaces give a token for each character; a convolution then spans a word.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_LETTERS = rf"[[\p{{L}}\p{{N}}]--[{_UNSPACED}]][[\p{{L}}\p{{N}}\p{{M}}]--[{_UNSPACED}]]*"
_TOKEN = rf"{_LETTERS}(?:'{_LETTERS})*|[{_UNSPACED}]\p{{M}}*|[!?\p{{Extended_Pictographic}}]"

OOV_ID = 0  # the id of every word outside the vocabulary


@functools.cache
def _pattern() -> Any:
    import regex  # tabular models train without it

    return regex.compile(_TOKEN, regex.V1)


def normalise(text: str) -> str:
    """Folds letter case, full-width forms and curly apostrophes."""
    return unicodedata.normalize("NFKC", text).casefold().replace("’", "'")


def tokenize(text: str) -> list[str]:
    """Splits a text into words in any script, numbers, emoji, and the marks ! and ?.

    >>> tokenize("Don't buy: 质量差!")
    ["don't", 'buy', '质', '量', '差', '!']
    """
    return _pattern().findall(normalise(text))


class Vocabulary:
    """Numbers words from 1, in the order given. Its length includes `OOV_ID`."""

    def __init__(self, words: Sequence[str]) -> None:
        self.ids = {word: id_ for id_, word in enumerate(words, OOV_ID + 1)}

    @classmethod
    def from_texts(
        cls, texts: Iterable[Sequence[str]], min_count: int = 2, max_size: int = 50_000
    ) -> "Vocabulary":
        """Builds the vocabulary of the most frequent words in `texts`."""
        counts = Counter(itertools.chain.from_iterable(texts))
        return cls([word for word, count in counts.most_common(max_size) if count >= min_count])

    def __len__(self) -> int:
        return len(self.ids) + 1

    def encode(self, words: list[str]) -> list[int]:
        return [self.ids.get(word, OOV_ID) for word in words]

"""Text to words, and words to ids."""

import functools
import itertools
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

# Scripts written without spaces give one token for each character; a window then spans a word.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_LETTERS = rf"[[\p{{L}}\p{{N}}]--[{_UNSPACED}]][[\p{{L}}\p{{N}}\p{{M}}]--[{_UNSPACED}]]*"
_TOKEN = rf"{_LETTERS}(?:'{_LETTERS})*|[{_UNSPACED}]\p{{M}}*|[!?\p{{Extended_Pictographic}}]"

UNKNOWN = 0  # the id of every word outside the vocabulary


@functools.cache
def _pattern() -> Any:
    import regex  # models of tables train without it

    return regex.compile(_TOKEN, regex.V1)


def fold(text: str) -> str:
    """One spelling for all cases, widths and apostrophes."""
    return unicodedata.normalize("NFKC", text).casefold().replace("’", "'")


def tokenize(text: str) -> list[str]:
    """Words in any script, numbers, emoji, and the marks ! and ?.

    >>> tokenize("Don't buy: 质量差!")
    ["don't", 'buy', '质', '量', '差', '!']
    """
    return _pattern().findall(fold(text))


class Vocabulary:
    def __init__(self, words: Sequence[str]) -> None:
        self.ids = {word: id_ for id_, word in enumerate(words, UNKNOWN + 1)}

    @classmethod
    def of(cls, texts: Iterable[list[str]], min_count: int = 2, most: int = 50_000) -> "Vocabulary":
        """The commonest words in `texts`."""
        counts = Counter(itertools.chain.from_iterable(texts))
        return cls([word for word, count in counts.most_common(most) if count >= min_count])

    def __len__(self) -> int:
        return len(self.ids) + 1

    def encode(self, words: list[str]) -> list[int]:
        return [self.ids.get(word, UNKNOWN) for word in words]

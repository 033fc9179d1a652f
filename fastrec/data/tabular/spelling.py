"""The spellings of a word that programs change when they save it."""

import string
import unicodedata
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastrec.data.io.cells import matching, replaced
from fastrec.data.packed import pack

# Version 1.10 may be another than version 1.1, and +49 a dialling code.
DOUBTFUL_NUMBER = r"^\d+\.\d*[1-9]0+$|^\+\d"
_WORD_BYTES = (string.ascii_letters + string.digits + "_").encode()
TRUE_WORDS, FALSE_WORDS = ["true", "t", "yes", "y"], ["false", "f", "no", "n"]
_TRUTHS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}

# Format version 1 evened out these spellings alone, and its vocabularies hold the results.
_VERSION_1_SPELLINGS = [
    (r"^(-?\d+)[.,]00?$", r"\1"),
    (r"^(?:True|TRUE)$", "true"),
    (r"^(?:False|FALSE)$", "false"),
    (r"^(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d)(?:\.0+)?$", r"\1 \2"),
    (r"^(\d{4}-\d\d-\d\d) 00:00:00$", r"\1"),
]


def among(texts: pa.Array, words: Sequence[str]) -> np.ndarray:
    """Which texts are one of the `words`. Only those that are short enough are hashed."""
    found = np.diff(pack(texts)[1]) <= max((len(word.encode()) for word in words), default=-1)
    if found.any():
        found[found] = np.asarray(pc.is_in(texts.filter(found), pa.array(words, texts.type)))
    return found


def are_plain_words(texts: pa.Array) -> bool:
    """Whether no text can have another spelling: all are ASCII letters, digits and underscores,
    and none is short enough to mean missing, true or false. Hashed ids are like this."""
    text, offsets = pack(texts)
    lengths = np.diff(offsets)
    is_short = (lengths > 0) & (lengths <= len("False"))
    return not is_short.any() and not text.tobytes().translate(None, _WORD_BYTES)


def canonical_words(texts: pa.Array) -> pa.Array:
    """Composes accented letters (Unicode's NFC), and puts true and false in lower case."""
    truths = among(texts, list(_TRUTHS))
    texts = replaced(texts, truths, [_TRUTHS[x] for x in texts.filter(truths).to_pylist()])
    if pack(texts)[0].max(initial=0) < 128:
        return texts
    accented = ~pc.string_is_ascii(texts).to_numpy(zero_copy_only=False)
    composed = [unicodedata.normalize("NFC", x) for x in texts.filter(accented).to_pylist()]
    return replaced(texts, accented, composed)


def as_truths(keys: pa.Array) -> pa.Array:
    """Spells 1, yes, t and the like as true, and their opposites as false."""
    lower = pc.utf8_lower(keys)
    for words in ([*TRUE_WORDS, "1"], [*FALSE_WORDS, "0"]):
        keys = pc.if_else(among(lower, words), words[0], keys)
    return keys


def as_version_1(texts: pa.Array) -> pa.Array:
    if matching(texts, "|".join(pattern for pattern, _ in _VERSION_1_SPELLINGS)).any():
        for pattern, kept in _VERSION_1_SPELLINGS:
            texts = pc.replace_substring_regex(texts, pattern, kept)
    return texts

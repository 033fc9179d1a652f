"""Normalises the spellings of a category that programs change when they save it."""

import string
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastrec.data.utils.arrays import to_buffers
from fastrec.data.utils.strings import is_in, matches, replace_where

# Texts that parse as numbers, but may be codes: version 1.10 is not 1.1, and +49 a dialling code.
CODE_LIKE_NUMBER = r"^\d+\.\d*[1-9]0+$|^\+\d"
TRUE_WORDS, FALSE_WORDS = ["true", "t", "yes", "y"], ["false", "f", "no", "n"]

_WORD_BYTES = (string.ascii_letters + string.digits + "_").encode()
_CAPITALISED_BOOLEANS = ["True", "TRUE", "False", "FALSE"]
# Format version 1 applied only these replacements, and its vocabularies hold the results.
_VERSION_1_REPLACEMENTS = {
    r"^(-?\d+)[.,]00?$": r"\1",
    r"^(?:True|TRUE)$": "true",
    r"^(?:False|FALSE)$": "false",
    r"^(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d)(?:\.0+)?$": r"\1 \2",
    r"^(\d{4}-\d\d-\d\d) 00:00:00$": r"\1",
}


def are_canonical(texts: pa.Array) -> bool:
    """Tells quickly whether no text can need normalising, as with hashed ids.

    That is so if all are ASCII letters, digits and underscores, and none is short enough to mean
    missing, true or false.
    """
    data, offsets = to_buffers(texts)
    lengths = np.diff(offsets)
    is_short = (lengths > 0) & (lengths <= len("False"))
    return not is_short.any() and not data.tobytes().translate(None, _WORD_BYTES)


def normalise_words(texts: pa.Array) -> pa.Array:
    """Composes accented letters (Unicode's NFC), and puts true and false in lower case."""
    is_boolean = is_in(texts, _CAPITALISED_BOOLEANS)
    lowered = [text.lower() for text in texts.filter(is_boolean).to_pylist()]
    texts = replace_where(texts, is_boolean, lowered)
    if to_buffers(texts).data.max(initial=0) < 128:
        return texts
    non_ascii = ~pc.string_is_ascii(texts).to_numpy(zero_copy_only=False)
    composed = [unicodedata.normalize("NFC", x) for x in texts.filter(non_ascii).to_pylist()]
    return replace_where(texts, non_ascii, composed)


def normalise_booleans(texts: pa.Array) -> pa.Array:
    """Spells 1, yes, t and the like as true, and their opposites as false."""
    lower = pc.utf8_lower(texts)
    texts = pc.if_else(is_in(lower, [*TRUE_WORDS, "1"]), "true", texts)
    return pc.if_else(is_in(lower, [*FALSE_WORDS, "0"]), "false", texts)


def normalise_as_version_1(texts: pa.Array) -> pa.Array:
    if matches(texts, "|".join(_VERSION_1_REPLACEMENTS)).any():
        for pattern, replacement in _VERSION_1_REPLACEMENTS.items():
            texts = pc.replace_substring_regex(texts, pattern, replacement)
    return texts

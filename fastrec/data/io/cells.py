"""What every reader gives: blocks of rows, with each column's cells as dictionary-encoded text."""

import dataclasses
import re
import unicodedata
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastrec.data.packed import pack

BLOCK_ROWS = 1 << 16  # of a source that is not text

# The type that a source gave a column. Delimited text has none, and "number" is an exact type.
DeclaredType = Literal["", "string", "category", "number", "float32", "float64"]
NUMBER_TYPES = ("number", "float32", "float64")

# These are missing values, unless training shows them to be something else: NA may be Namibia.
DOUBTFUL_MISSING = ["NA", "na", "None", "none", "NONE", "Nan", "Null", "-", "?"]
MISSING = [
    *DOUBTFUL_MISSING,
    *("", "null", "NULL", "(null)", "nan", "NaN", "NAN", "-nan", "NaT", "\\N"),
    *("n/a", "N/A", "#N/A", "#NA", "<NA>", "<na>"),
]

# RecBole's headers give each column a type, as in user_id:token.
RECBOLE_TYPE = re.compile(r":(token|float)(_seq)?$")


def column_key(name: object) -> str:
    """A column's name as it is matched: in any letter case and spacing, and without a type."""
    spaced = " ".join(unicodedata.normalize("NFC", str(name)).split())
    return RECBOLE_TYPE.sub("", spaced.casefold())


def is_saved_index(key: str) -> bool:
    """Whether this is a column without a name, as pandas saves a frame's index."""
    return key.startswith(("unnamed: ", "__index_level_"))


def matching(texts: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(texts, pattern).to_numpy(zero_copy_only=False)


def has_bytes(texts: pa.Array, characters: bytes) -> bool:
    """Whether any text has one of these characters. This is far quicker than a pattern."""
    text = pack(texts)[0].tobytes()
    return any(character in text for character in characters)


def replaced(texts: pa.Array, where: np.ndarray, new: pa.Array | list[str]) -> pa.Array:
    """`texts` with those that `where` marks replaced by the `new` ones, in order."""
    if not where.any():
        return texts
    return pc.replace_with_mask(texts, pa.array(where), pa.array(new, texts.type))


def blank(texts: pa.Array) -> np.ndarray:
    return pc.binary_length(texts).to_numpy() == 0


@dataclass(frozen=True)
class Cells:
    """Entry e holds `texts[codes[e]]`, so work on a value is done once, however often it comes.

    There is one entry for each row, unless `rows` has the row of each, in rising order. A row may
    then have no entry, or several if the column is `listed`.
    """

    texts: pa.Array
    codes: np.ndarray
    rows: np.ndarray | None = None
    weights: np.ndarray | None = None  # the values of libFM's id:value entries
    declared: DeclaredType = ""
    listed: bool = False

    @classmethod
    def of(cls, texts: pa.Array | pa.ChunkedArray) -> "Cells":
        return cls.of_distinct(*dictionary_encoded(texts))

    @classmethod
    def of_distinct(cls, texts: pa.Array, codes: np.ndarray) -> "Cells":
        texts = texts.cast(pa.large_string())
        texts = texts.fill_null("") if texts.null_count else texts
        has_only_visible_ascii = np.all(pack(texts)[0].view(np.int8) > ord(" "))
        return cls(texts if has_only_visible_ascii else pc.utf8_trim_whitespace(texts), codes)

    @classmethod
    def repeated(cls, text: str, count: int) -> "Cells":
        return cls(pa.array([text], pa.large_string()), np.zeros(count, np.int32))

    @classmethod
    def none(cls) -> "Cells":
        """The cells of a column in which no row has an entry."""
        return dataclasses.replace(cls.repeated("", 0), rows=np.zeros(0, np.int32))

    def entry_rows(self) -> np.ndarray:
        return np.arange(len(self.codes)) if self.rows is None else self.rows

    def filled(self) -> np.ndarray:
        """Which entries are not empty."""
        return ~blank(self.texts)[self.codes]

    def in_rows(self, chosen: np.ndarray) -> np.ndarray:
        """Which entries are in the `chosen` rows. Both are masks."""
        return chosen if self.rows is None else chosen[self.rows]

    def dense(self, count: int) -> "Cells":
        """One entry for each of `count` rows, with an empty cell where a row had none."""
        if self.rows is None:
            return self
        codes = np.full(count, len(self.texts), np.int32)
        codes[self.rows] = self.codes
        texts = pa.concat_arrays([self.texts, pa.array([""], self.texts.type)])
        return dataclasses.replace(self, texts=texts, codes=codes, rows=None)


def dictionary_encoded(values: pa.Array | pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """The distinct values in the order in which they first come, and each value's index there."""
    coded = pc.dictionary_encode(values, null_encoding="encode")
    coded = coded.combine_chunks() if isinstance(coded, pa.ChunkedArray) else coded
    return coded.dictionary, coded.indices.to_numpy()


@dataclass(frozen=True)
class Block:
    """Some rows of a source, with their cells by column key."""

    place: str  # how a message names a row, before its number: "clicks.csv: line"
    numbers: np.ndarray  # the line that each row starts on, or its row number
    columns: dict[str, Cells]

"""What every reader yields: blocks of rows, with each column as dictionary-encoded text."""

import dataclasses
import re
import unicodedata
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastrec.data.utils.arrays import to_buffers
from fastrec.data.utils.strings import dictionary_encode, is_empty

BLOCK_ROWS = 1 << 16  # for typed sources; a text file's blocks follow `text.CHUNK_CHARS`

# The type that a source gave a column. Text files give none. "number" is an integer or a decimal.
DeclaredType = Literal["", "string", "category", "number", "float32", "float64"]
FLOAT_TYPES = ("float32", "float64")
NUMBER_TYPES = ("number", *FLOAT_TYPES)

NUMBER_PATTERN = r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?"

# These mean a missing value, unless training shows them to be a category: NA may be Namibia.
AMBIGUOUS_MISSING_TOKENS = ["NA", "na", "None", "none", "NONE", "Nan", "Null", "-", "?"]
MISSING_TOKENS = [
    *AMBIGUOUS_MISSING_TOKENS,
    *("", "null", "NULL", "(null)", "nan", "NaN", "NAN", "-nan", "NaT", "\\N"),
    *("n/a", "N/A", "#N/A", "#NA", "<NA>", "<na>"),
]

# RecBole's headers give each column a type, as in user_id:token.
RECBOLE_TYPE = re.compile(r":(token|float)(_seq)?$")


def column_key(name: object) -> str:
    """Normalises a column's name for matching. Columns are known by this key throughout.

    >>> column_key(" User  ID:token")
    'user id'
    """
    spaced = " ".join(unicodedata.normalize("NFC", str(name)).split())
    return RECBOLE_TYPE.sub("", spaced.casefold())


def is_saved_index(key: str) -> bool:
    """Tells whether this is a column without a name, as pandas saves a frame's index."""
    return key.startswith(("unnamed: ", "__index_level_"))


def block_slices(row_count: int) -> list[slice]:
    """Cuts this many rows into blocks."""
    starts = range(0, row_count, BLOCK_ROWS)
    return [slice(start, min(row_count, start + BLOCK_ROWS)) for start in starts]


@dataclass(frozen=True)
class Cells:
    """One column of one block, dictionary-encoded: entry e holds `texts[codes[e]]`.

    Work on a value is thus done once, however often it occurs.

    A dense column has one entry for each row, and no `rows`. In a sparse column, `rows` is sorted
    and has the row of each entry. A row may then have no entry, or several if `is_list` is set.
    """

    texts: pa.Array
    codes: np.ndarray
    rows: np.ndarray | None = None
    weights: np.ndarray | None = None  # the values of libFM's id:value entries
    declared_type: DeclaredType = ""
    is_list: bool = False

    @classmethod
    def from_texts(cls, texts: pa.Array | pa.ChunkedArray) -> "Cells":
        return cls.from_dictionary(*dictionary_encode(texts))

    @classmethod
    def from_dictionary(cls, texts: pa.Array, codes: np.ndarray) -> "Cells":
        """Builds a dense column. Nulls become empty texts, and padding is trimmed."""
        texts = texts.cast(pa.large_string())
        if texts.null_count:
            texts = texts.fill_null("")
        has_only_visible_ascii = np.all(to_buffers(texts).data.view(np.int8) > ord(" "))
        return cls(texts if has_only_visible_ascii else pc.utf8_trim_whitespace(texts), codes)

    @classmethod
    def constant(cls, text: str, row_count: int) -> "Cells":
        return cls(pa.array([text], pa.large_string()), np.zeros(row_count, np.int32))

    @classmethod
    def without_entries(cls) -> "Cells":
        return dataclasses.replace(cls.constant("", 0), rows=np.zeros(0, np.int32))

    def entry_rows(self) -> np.ndarray:
        """Returns the row of each entry."""
        return np.arange(len(self.codes)) if self.rows is None else self.rows

    def text_counts(self) -> np.ndarray:
        """Returns how many entries hold each text."""
        return np.bincount(self.codes, minlength=len(self.texts))

    def is_filled(self) -> np.ndarray:
        """Marks the entries that are not empty."""
        return ~is_empty(self.texts)[self.codes]

    def entry_mask(self, row_mask: np.ndarray) -> np.ndarray:
        """Marks the entries of the rows that `row_mask` marks."""
        return row_mask if self.rows is None else row_mask[self.rows]

    def to_dense(self, row_count: int) -> "Cells":
        """Returns one entry for each row, with an empty text where a row had none."""
        if self.rows is None:
            return self
        codes = np.full(row_count, len(self.texts), np.int32)
        codes[self.rows] = self.codes
        texts = pa.concat_arrays([self.texts, pa.array([""], self.texts.type)])
        return dataclasses.replace(self, texts=texts, codes=codes, rows=None)


@dataclass(frozen=True)
class Block:
    """Consecutive rows of a source."""

    location: str  # how an error message names a row, before its number: "clicks.csv: line"
    row_numbers: np.ndarray  # for each row, the line that it starts on, or its number from 1
    columns: dict[str, Cells]  # by key

    def __len__(self) -> int:
        return len(self.row_numbers)

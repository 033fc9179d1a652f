"""Normalises the names of users and items, so that each has one spelling in any file."""

import dataclasses
from collections.abc import Sequence

import pyarrow as pa

from fastrec.data.io.cells import MISSING_TOKENS, Cells
from fastrec.data.io.dataset import Dataset, read_dataset
from fastrec.data.io.request import ReadRequest
from fastrec.data.parsing.categories import CODE_LIKE_NUMBER
from fastrec.data.parsing.column import ColumnParser, ParsedCells
from fastrec.data.parsing.rules import ParseRules
from fastrec.data.utils.strings import matches


def normalise_names(dataset: Dataset, column: str, cells: Cells, version: int) -> ParsedCells:
    """Parses names as categories, by the rules of this format version.

    Unlike in a categorical column, NA is always a name, and 1.10 is never 1.1.
    """
    codes = cells.texts.filter(matches(cells.texts, CODE_LIKE_NUMBER)).to_pylist()
    rules = ParseRules(
        verbatim=[*MISSING_TOKENS, *codes],
        ids=True,
        strict=bool(matches(cells.texts, r"^[\d.,]*$").all()),
        spelling=version,
    )
    return ColumnParser(dataset, column, rules).parse(cells, with_keys=True)


def canonical_names(names: Sequence[object], version: int) -> list[str]:
    """Returns the spellings that these names would have if they came from a file."""
    if not names:
        return []
    no_data = read_dataset({}, ReadRequest(()))  # the parser has no other cells to consult
    texts = pa.array([str(name).encode(errors="ignore") for name in names], pa.large_string())
    cells = dataclasses.replace(Cells.from_texts(texts), declared_type="number")
    keys = normalise_names(no_data, "", cells, version).keys
    assert keys is not None
    return keys.take(cells.codes).to_pylist()

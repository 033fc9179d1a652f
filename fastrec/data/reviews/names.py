"""One spelling for the names of users and items, whichever program saved them."""

import dataclasses
from collections.abc import Sequence

import pyarrow as pa

from fastrec.data.io.cells import MISSING, Cells, matching
from fastrec.data.io.dataset import Dataset
from fastrec.data.io.source import Request
from fastrec.data.tabular import spelling
from fastrec.data.tabular.fields import Reading
from fastrec.data.tabular.values import ColumnReader, Values


def read_names(dataset: Dataset, column: str, cells: Cells, version: int) -> Values:
    """They are read as categories, by the rules of this format version. But NA is a name here, and
    1.10 is not 1.1."""
    doubtful = cells.texts.filter(matching(cells.texts, spelling.DOUBTFUL_NUMBER)).to_pylist()
    reading = Reading(
        verbatim=[*MISSING, *doubtful],
        ids=True,
        strict=bool(matching(cells.texts, r"^[\d.,]*$").all()),
        spelling=version,
    )
    return ColumnReader(dataset, column, reading).read(cells, with_keys=True)


def canonical_names(names: Sequence[object], version: int) -> list[str]:
    """The spellings that these names would have if they came from a file."""
    if not names:
        return []
    dataset = Dataset({}, Request(()))
    texts = pa.array([str(name).encode(errors="ignore") for name in names], pa.large_string())
    cells = dataclasses.replace(Cells.of(texts), declared="number")
    keys = read_names(dataset, "", cells, version).keys
    assert keys is not None
    return keys.take(cells.codes).to_pylist()

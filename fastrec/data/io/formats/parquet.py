"""Reads Parquet files."""

from collections.abc import Iterator
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.parquet

from fastrec.data import DataError
from fastrec.data.io import cells
from fastrec.data.io.columns import ColumnSelector
from fastrec.data.io.typed import TypedBatch, TypedColumn

_MAGIC = b"PAR1"


def is_parquet(file: IO[bytes]) -> bool:
    return file.peek(len(_MAGIC)).startswith(_MAGIC)  # type: ignore[attr-defined]


def read_parquet(path: Path, file: IO[bytes], selector: ColumnSelector) -> Iterator[TypedBatch]:
    """Yields batches of the selected columns. The others are not read from disk."""
    try:
        parquet = pyarrow.parquet.ParquetFile(file, pre_buffer=False, buffer_size=1 << 16)
        names = parquet.schema_arrow.names
        selected = [names[position] for position in selector.select(names).values()]
        for batch in parquet.iter_batches(cells.BLOCK_ROWS, columns=selected):
            yield TypedBatch(len(batch), list(map(TypedColumn, batch.schema.names, batch.columns)))
    except (OSError, pa.ArrowException) as error:
        raise DataError(f"{path} cannot be read as Parquet: {error}") from None

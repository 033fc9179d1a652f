"""Parquet files."""

from collections.abc import Iterator
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.parquet

from fastrec.data import DataError
from fastrec.data.io import cells
from fastrec.data.io.names import ColumnNames
from fastrec.data.io.typed import Column

SIGNATURE = b"PAR1"


def read_parquet(
    path: Path, file: IO[bytes], names: ColumnNames
) -> Iterator[tuple[int, list[Column]]]:
    """Batches of the selected columns, each with its number of rows."""
    try:
        parquet = pyarrow.parquet.ParquetFile(file, pre_buffer=False, buffer_size=1 << 16)
        written = parquet.schema_arrow.names
        selected = [written[place] for place in names.select(written).values()]
        for batch in parquet.iter_batches(cells.BLOCK_ROWS, columns=selected):
            yield len(batch), list(map(Column, batch.schema.names, batch.columns))
    except (OSError, pa.ArrowException) as error:
        raise DataError(f"{path} cannot be read as Parquet: {error}") from None

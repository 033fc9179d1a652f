"""Checks that a dataset fits an encoding that was made from other data."""

from fastrec.data import DataError
from fastrec.data.io.dataset import Dataset
from fastrec.data.tabular.fields import FeatureEncoding


def check_columns(dataset: Dataset, encoding: FeatureEncoding) -> None:
    """Raises if the dataset has another format than the model needs, or lacks its columns."""
    if dataset.source.format != encoding.source_format:
        raise DataError(
            f"{dataset.name} is a {dataset.source.format} file, but the model needs a "
            f"{encoding.source_format} file"
        )
    width, expected = dataset.source.matrix_width, encoding.matrix_width
    if width and expected and width != expected:
        raise DataError(f"{dataset.name} has {width:,} columns, but the model needs {expected:,}")
    if dataset.source.is_sparse:  # in which any field may be absent
        return
    # A pooled column is mostly empty, so a small file may well lack it. A dormant one is not used.
    required = [field.column for field in encoding.fields if not (field.pooled or field.dormant)]
    missing = [key for key in dict.fromkeys(required) if not dataset.has_column(key)]
    all_columns = [field.column for field in encoding.fields]
    if missing or not any(map(dataset.has_column, all_columns)):
        names = ", ".join(missing or all_columns)[:400]
        raise DataError(f"{dataset.name} lacks the column(s) {names}. {dataset.columns_hint()}")

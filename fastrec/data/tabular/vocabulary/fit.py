"""Builds the vocabularies of a new model, or extends those of a saved one."""

import dataclasses

import numpy as np

from fastrec.data import DataError
from fastrec.data.io.cells import Cells
from fastrec.data.io.dataset import Dataset
from fastrec.data.messages import spell_option
from fastrec.data.parsing.column import ColumnParser
from fastrec.data.split import SMALL_DATASET_ROWS
from fastrec.data.tabular.fields import (
    FIRST_VALUE_ID,
    MISSING_ID,
    OOV_ID,
    FeatureEncoding,
    Field,
    Vocabulary,
)
from fastrec.data.tabular.ids import bucket_ids, vocabulary_ids
from fastrec.data.tabular.labelled import LabelledData
from fastrec.data.tabular.vocabulary.counts import add_values
from fastrec.data.utils.arrays import to_buffers
from fastrec.data.utils.threads import thread_map


def build_vocabularies(
    data: LabelledData, schema: FeatureEncoding, min_count: int | None
) -> FeatureEncoding:
    """Fills the schema's empty vocabularies. A `min_count` overrules each field's own."""
    dataset = data.dataset

    def build(field: Field) -> Field:
        if field.has_vocabulary:
            field, _ = _add_training_values(data, field)
        if field.kind == "entries":
            field = dataclasses.replace(field, scales=_fit_scales(data, field))
        return field

    fields = _with_min_count(schema.fields, min_count)
    fields = thread_map(build, fields, dataset.entries_per_column)
    if len(dataset) >= SMALL_DATASET_ROWS:  # fewer rows cannot show a column to be useless
        training_rows = int(data.is_training.sum())
        fields = [dataclasses.replace(x, dormant=_is_useless(x, training_rows)) for x in fields]
    _check_has_features(dataset, fields)
    return dataclasses.replace(schema, fields=fields)


def extend_vocabularies(
    data: LabelledData, known: FeatureEncoding, min_count: int | None
) -> tuple[FeatureEncoding, list[np.ndarray]]:
    """Adds the training rows' values to a saved model's vocabularies.

    Also returns, by field and id, the id that those values had before. A new id's embedding starts
    as a copy of that one's, so that growing the vocabulary changes no score.
    """
    dataset = data.dataset

    def extend(field: Field) -> tuple[Field, np.ndarray]:
        previous_ids = np.arange(field.size)
        if not field.has_vocabulary:
            return field, previous_ids
        field, promoted = _add_training_values(data, field)
        previous_ids = np.append(previous_ids, _ids_before_promotion(dataset, field, promoted))
        if field.dormant and len(promoted.ids):
            field = dataclasses.replace(field, dormant=False)
            previous_ids = np.full_like(previous_ids, MISSING_ID)
        if field.scales is not None:
            field = dataclasses.replace(field, scales=field.scales[previous_ids])
        return field, previous_ids

    extended = thread_map(
        extend, _with_min_count(known.fields, min_count), dataset.entries_per_column
    )
    fields = [field for field, _ in extended]
    if len(dataset) >= SMALL_DATASET_ROWS:
        _check_has_features(dataset, fields)
    return dataclasses.replace(known, fields=fields), [ids for _, ids in extended]


def unseen_ids(dataset: Dataset, encoding: FeatureEncoding) -> list[np.ndarray]:
    """Returns, by the model's field and id, the id that its value would have if it were unseen."""
    own: list[np.ndarray] = []
    pooled: list[np.ndarray] = []
    for field in encoding.fields:
        ids, known = np.arange(field.size, dtype=np.int32), field.vocabulary
        has_id = known.ids >= FIRST_VALUE_ID
        if has_id.any():
            no_ids = np.full(has_id.sum(), OOV_ID, np.int32)
            values = Vocabulary(*to_buffers(known.keys().filter(has_id)), no_ids)
            ids[known.ids[has_id]] = _ids_before_promotion(dataset, field, values)
        if field.pooled:
            pooled.append(ids + sum(map(len, pooled)))
        else:
            own.append(ids)
    return [*own, np.concatenate(pooled)] if pooled else own


def _with_min_count(fields: list[Field], min_count: int | None) -> list[Field]:
    if min_count is None:
        return fields
    return [dataclasses.replace(field, min_count=min_count) for field in fields]


def _add_training_values(data: LabelledData, field: Field) -> tuple[Field, Vocabulary]:
    blocks = ColumnParser(data.dataset, field.column, field.reading).parsed_blocks(with_keys=True)
    return add_values(field, blocks, (data.is_training[rows] for rows in data.dataset.block_rows))


def _is_useless(field: Field, training_rows: int) -> bool:
    """Tells whether a field has no frequent value, and not even both missing and present cells."""
    if field.kind != "categorical" or field.size > field.first_vocabulary_id:
        return False
    present = int(field.vocabulary.counts.sum())
    return field.is_list or min(present, training_rows - present) < field.min_count


def _check_has_features(dataset: Dataset, fields: list[Field]) -> None:
    if not all(field.dormant or dataset.is_empty(field.column) for field in fields):
        return
    dormant = [field for field in fields if field.dormant and field.column in dataset.names]
    reasons = "".join(f"{dataset.names[x.column]}: {x.dormancy_reason}. " for x in dormant)[:400]
    hint = f"A lower {spell_option('min_count')} gives more values an id. " if dormant else ""
    raise DataError(
        f"{dataset.name} has no column to learn from. {reasons}{hint}{dataset.columns_hint()}"
    )


def _ids_before_promotion(dataset: Dataset, field: Field, promoted: Vocabulary) -> np.ndarray:
    """Returns a number's bucket id, and any other value's rare or out-of-vocabulary id."""
    if field.kind != "discrete":
        return promoted.ids
    keys = Cells(promoted.keys(), np.zeros(0, np.int32), declared_type="number")
    rules = dataclasses.replace(field.reading, ids=False)
    numbers = ColumnParser(dataset, field.column, rules).parse(keys, with_keys=False).numbers
    assert numbers is not None
    return np.where(np.isnan(numbers), promoted.ids, bucket_ids(field, numbers))


def _fit_scales(data: LabelledData, field: Field) -> np.ndarray:
    """Returns each id's root mean square weight in training, or the field's for an id with none."""
    dataset = data.dataset
    if all(np.all(cells.weights == 1) for cells in dataset.column(field.column)):
        return np.ones(field.size, np.float32)
    squares, counts = np.zeros(field.size), np.zeros(field.size)
    blocks = ColumnParser(dataset, field.column, field.reading).parsed_blocks(with_keys=True)
    looked_up = vocabulary_ids(field.vocabulary, blocks)
    for rows, (parsed, key_ids) in zip(dataset.block_rows, looked_up, strict=True):
        cells = parsed.cells
        assert cells.weights is not None
        counted = cells.entry_mask(data.is_training[rows]) & (cells.weights != 0)
        ids, weights = key_ids[cells.codes[counted]], cells.weights[counted].astype(np.float64)
        squares += np.bincount(ids, np.square(weights), field.size)
        counts += np.bincount(ids, minlength=field.size)
    overall = squares.sum() / counts.sum() if counts.any() else 1.0
    mean_squares = np.where(counts > 0, squares / np.maximum(counts, 1), overall)
    return np.sqrt(mean_squares).astype(np.float32)

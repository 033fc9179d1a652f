"""Adds what the training rows show to an encoding: vocabularies, and the scales of weights."""

import dataclasses

import numpy as np

from fastrec.data import DataError
from fastrec.data.io.cells import Cells
from fastrec.data.io.dataset import Dataset
from fastrec.data.messages import option
from fastrec.data.packed import unpack
from fastrec.data.tabular import vocabulary
from fastrec.data.tabular.entries import column_entries, number_ids
from fastrec.data.tabular.fields import EMPTY, Field, Vocabulary
from fastrec.data.tabular.values import ColumnReader
from fastrec.data.threads import in_threads


def learn_fields(
    dataset: Dataset, fields: list[Field], training: np.ndarray, is_new: bool
) -> tuple[list[Field], list[np.ndarray]]:
    """The fields with their new ids; and for each id of each, the id that its values had before."""

    def learn(field: Field) -> tuple[Field, np.ndarray]:
        before = np.arange(field.size)
        if not field.has_vocabulary:
            return field, before
        blocks = ColumnReader(dataset, field.column, field.reading).values(with_keys=True)
        chosen = (training[span] for span in dataset.spans)
        field, promoted = vocabulary.learn(field, zip(blocks, chosen, strict=True))
        before = np.append(
            before, promoted.ids if is_new else _earlier_ids(dataset, field, promoted)
        )
        if field.dormant and len(promoted.ids):
            field, before = dataclasses.replace(field, dormant=False), np.full_like(before, EMPTY)
        if field.kind == "entries" and is_new:
            field = dataclasses.replace(field, scales=_scales(dataset, field, training))
        elif field.scales is not None:  # so that a new id alone changes no score
            field = dataclasses.replace(field, scales=field.scales[before])
        return field, before

    learned = in_threads(learn, fields, dataset.mean_entries)
    return [field for field, _ in learned], [before for _, before in learned]


def with_dormancy(field: Field, rows: int) -> Field:
    """Makes a field dormant if it has nothing to learn from in `rows` training rows: no frequent
    value, and not even both empty and filled cells."""
    if field.kind != "categorical" or field.size > field.first_own_id:
        return field
    filled = int(field.vocabulary.counts.sum())
    is_useless = field.is_list or min(filled, rows - filled) < field.min_count
    return dataclasses.replace(field, dormant=is_useless)


def expect_something_to_learn(dataset: Dataset, fields: list[Field]) -> None:
    if not all(field.dormant or dataset.is_empty(field.column) for field in fields):
        return
    dormant = [field for field in fields if field.dormant and field.column in dataset.names]
    reasons = "".join(f"{dataset.names[x.column]}: {x.describe()}. " for x in dormant)[:400]
    hint = f"A lower {option('min_count')} gives more values an id. " if dormant else ""
    raise DataError(
        f"{dataset.name} has no column to learn from. {reasons}{hint}{dataset.listing()}"
    )


def _earlier_ids(dataset: Dataset, field: Field, promoted: Vocabulary) -> np.ndarray:
    """A number was in its bucket, and any other value was rare or unseen."""
    if field.kind != "discrete":
        return promoted.ids
    keys = Cells(unpack(promoted.text, promoted.offsets), np.zeros(0, np.int32), declared="number")
    reading = dataclasses.replace(field.reading, ids=False)
    numbers = ColumnReader(dataset, field.column, reading).read(keys, with_keys=False).numbers
    assert numbers is not None
    return np.where(np.isnan(numbers), promoted.ids, number_ids(field, numbers))


def _scales(dataset: Dataset, field: Field, training: np.ndarray) -> np.ndarray:
    """For each id, the root mean square of its weights; or else that of the whole field."""
    squares, counts = np.zeros(field.size), np.zeros(field.size)
    if all(np.all(cells.weights == 1) for cells in dataset.column(field.column)):
        return np.ones(field.size, np.float32)
    for span, (_, (entries,)) in zip(dataset.spans, column_entries(dataset, [field]), strict=True):
        assert entries.weights is not None
        chosen = training[span][entries.rows] & (entries.weights != 0)
        weights = entries.weights[chosen].astype(np.float64)
        squares += np.bincount(entries.ids[chosen], np.square(weights), field.size)
        counts += np.bincount(entries.ids[chosen], minlength=field.size)
    overall = squares.sum() / counts.sum() if counts.any() else 1.0
    return np.sqrt(np.where(counts > 0, squares / np.maximum(counts, 1), overall)).astype(
        np.float32
    )

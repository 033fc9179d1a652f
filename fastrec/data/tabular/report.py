"""Tells the user how each column was treated, and what may make the scores misleading."""

import functools
from collections.abc import Callable

import numpy as np

from fastrec.data.io.dataset import Dataset
from fastrec.data.messages import plural, spell_option
from fastrec.data.rows import RowSource
from fastrec.data.split import DROPPED, TEST, TRAINING, VALIDATION
from fastrec.data.tabular.encode import EncodedSplit
from fastrec.data.tabular.encode.overlap import find_overlap
from fastrec.data.tabular.encoded import EncodedData, Overlap
from fastrec.data.tabular.fields import (
    CYCLE_LENGTHS,
    FIRST_VALUE_ID,
    RARE_ID,
    FeatureEncoding,
    Field,
    group_by_column,
)
from fastrec.data.tabular.labelled import LabelledData

HIGH_OOV_RATE = 0.2


def summarise(
    data: LabelledData,
    encoding: FeatureEncoding,
    splits: list[EncodedSplit],
    previous_ids: list[np.ndarray],
    rows: list[RowSource],
    is_new: bool,
) -> EncodedData:
    """Returns each split's `rows` together with their report. A new encoding is from this data."""
    notes = list(data.dataset.source.notes) if is_new else source_notes(data.dataset, encoding)
    for dataset in data.held_out.values():
        notes += source_notes(dataset, encoding) + missing_weight_notes(dataset, encoding)
    notes += _down_sampling_notes(data)
    scored = TEST if len(splits[TEST].rows) else VALIDATION
    oov_rates: dict[str, float] = {}
    overlap_finders: dict[str, Callable[[], Overlap]] = {}
    for number, name in ((VALIDATION, "validation"), (TEST, "test")):
        split = splits[number]
        if not len(split.rows) or not (number == scored or number in data.held_out):
            continue
        # Validation rows choose the best epoch, so for the test they count as training rows.
        trained_on = [earlier.hashes for earlier in splits[:number]]
        overlap_finders[name] = functools.partial(find_overlap, split.hashes, trained_on)
        oov_rates = high_oov_rates(data.dataset, split, encoding)
        notes += oov_notes(f"the {name} rows", oov_rates)
    return EncodedData(
        description=data.dataset.name,
        encoding=encoding,
        train=rows[TRAINING],
        validation=rows[VALIDATION],
        test=rows[TEST],
        columns=_describe_columns(data, encoding),
        notes=notes,
        previous_ids=previous_ids,
        oov_rates=oov_rates,
        overlap_finders=overlap_finders,
        negative_share=data.negative_share,
    )


def missing_weight_notes(dataset: Dataset, encoding: FeatureEncoding) -> list[str]:
    """Returns a note if the training rows had weights, and this dataset lacks their column."""
    if encoding.weight is None or encoding.weight.column in dataset.names:
        return []
    return [
        f"{dataset.name} lacks the weight column {encoding.weight.column!r}, so its rows all "
        "count the same"
    ]


def _down_sampling_notes(data: LabelledData) -> list[str]:
    dropped = np.count_nonzero(data.splits == DROPPED)
    if not dropped:
        return []
    kept = np.count_nonzero(data.is_training & (data.targets == 0))
    return [
        f"training keeps {kept:,} of its {kept + dropped:,} negative rows; the model's "
        "predictions are corrected for that"
    ]


def source_notes(dataset: Dataset, encoding: FeatureEncoding) -> list[str]:
    """Returns the readers' notes, and one on any libFM fields that the model does not have."""
    notes = list(dataset.source.notes)
    if dataset.source.is_sparse:
        known = {encoding.label.column, *encoding.empty_columns}
        known.update(field.column for field in encoding.fields)
        extra = ", ".join(sorted(dataset.names.keys() - known))
        if extra:
            notes.append(f"{dataset.name}: not used, as the model lacks them: {extra[:400]}")
    return notes


def high_oov_rates(
    dataset: Dataset, split: EncodedSplit, encoding: FeatureEncoding
) -> dict[str, float]:
    """Returns the out-of-vocabulary rate of each column in which it is high, by the column's name.

    New counts are to be expected, and fall back to their buckets. So a column of whole numbers is
    left out unless it has far more new values than its training rows suggest.
    """
    rates = {}
    for number, field in enumerate(encoding.fields):
        rate = float(split.oov_counts[number] / max(1, split.lookup_counts[number]))
        if rate < HIGH_OOV_RATE:
            continue
        vocabulary = field.vocabulary
        expected = vocabulary.coverage(vocabulary.counts <= 2) if field.kind == "discrete" else 0
        if rate >= expected + HIGH_OOV_RATE:
            rates[dataset.names.get(field.column, field.column)] = rate
    return rates


def oov_notes(rows_name: str, rates: dict[str, float]) -> list[str]:
    if not rates:
        return []
    listing = ", ".join(f"{name} {rate:.0%}" for name, rate in rates.items())
    return [f"{rows_name}: many values are unseen in training: {listing[:1000]}"]


def _describe_columns(data: LabelledData, encoding: FeatureEncoding) -> dict[str, str]:
    """Describes how each column was treated, by its name as written."""
    names = data.dataset.names
    hint = (
        ""
        if data.is_label_named
        else f" (chosen by its name; {spell_option('label')} names another)"
    )
    described = {data.label_column: f"the label: {encoding.label.task}{hint}"}
    if data.weight:
        described[data.weight.column] = "the rows' weights"
    for fields in group_by_column(encoding.fields):
        described[fields[0].column] = _describe_column(fields)
    for key in names:
        if key in described:
            continue
        if key in encoding.empty_columns:
            described[key] = "ignored: it had no values when the model was made"
        else:
            described[key] = "the time to split by" if key == data.time_column else "ignored"
    return {names.get(key, key): description for key, description in described.items()}


def _describe_column(fields: list[Field]) -> str:
    first = fields[0]
    if first.dormant:
        return f"ignored: {first.dormancy_reason}"
    parts = []
    if first.position is not None:
        parts.append(f"vectors of {plural(len(fields), 'number')}, each in buckets")
    else:
        value_fields = [field for field in fields if field.kind not in CYCLE_LENGTHS]
        cycles = [field.kind for field in fields if field.kind in CYCLE_LENGTHS]
        if value_fields:
            parts.append(_describe_field(value_fields[0]))
        if len(value_fields) > 1:
            parts.append("its trend has a field too")
        if cycles:
            parts.append(" and ".join(cycles))
    rules = first.reading
    if rules.placeholders:
        treatment = "an id of its own for" if rules.placeholders_have_ids else "empty where it has"
        parts.append(f"{treatment} {' and '.join(map(repr, rules.placeholders))}")
    if first.pooled:
        parts.append("shares a field with other sparse columns")
    return "; ".join(parts)


def _describe_field(field: Field) -> str:
    vocabulary = field.vocabulary
    frequent = field.size - field.first_vocabulary_id
    values = plural(frequent, "value") if frequent else "no frequent value"
    if field.kind in ("categorical", "entries"):
        content = "lists of categories" if field.is_list else "categorical"
        description = f"{'weighted ids' if field.kind == 'entries' else content}, {values}"
        rare = int((vocabulary.ids == RARE_ID).sum())
        return f"{description} and {plural(rare, 'rare one')}" if rare else description
    buckets = plural(len(field.edges) + 1, "bucket")
    has_numbers = field.reading.content == "numbers"
    if field.kind == "discrete" and vocabulary.coverage(vocabulary.ids >= FIRST_VALUE_ID) >= 0.5:
        return (
            f"{'categorical' if has_numbers else 'times'}, {values}, and {buckets} for other ones"
        )
    content = "numeric" if has_numbers else "times"
    description = f"{'lists of numbers' if field.is_list else content}, {buckets}"
    return f"{description} and {plural(frequent, 'frequent value')}" if frequent else description

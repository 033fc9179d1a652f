"""Builds the fields of a column whose type is decided: their parse rules, buckets and min_count."""

import dataclasses
from collections import Counter

import numpy as np
import pyarrow.compute as pc

from fastrec.data.io.cells import AMBIGUOUS_MISSING_TOKENS
from fastrec.data.parsing import categories, lists
from fastrec.data.parsing.column import ColumnParser
from fastrec.data.parsing.rules import ParseRules
from fastrec.data.parsing.times import DAY
from fastrec.data.tabular.fields import (
    CYCLE_LENGTHS,
    DEFAULT_MIN_COUNT,
    FIRST_VALUE_ID,
    Field,
    FieldKind,
)
from fastrec.data.tabular.ids import bucket_ids
from fastrec.data.tabular.schema.profile import MAJORITY_SHARE, ColumnProfile, GroupedTargets
from fastrec.data.tabular.schema.statistics import has_strong_effects, has_trend, quantile_edges
from fastrec.data.utils.strings import dictionary_encode, is_in, matches

LOW_MIN_COUNT = 2
MAX_ROWS_FOR_LOW_MIN_COUNT = 500_000
MAX_PLACEHOLDERS = 3  # distinct words, like "unknown", among numbers or times
MAX_VECTOR_LENGTH = 256  # whose numbers each get a field
MAX_TYPO_SHARE = 0.01  # of the cells; up to this share, words among counts are mistakes
MIN_RECURRING_ID_SHARE = 0.2  # whole numbers may be ids if this share of the distinct ones recurs
UNIX_TIME_RANGE = (6e8, 4.2e9)  # in seconds: from 1989 to 2103
UNIX_TIME_UNITS = (1, 10**3, 10**6, 10**9)  # in a second


def default_min_count(rows: int, is_strong: bool = False) -> int:
    """Returns how often a value must occur in training to get an id of its own.

    Rare values make a model a little better, but in a large file they would be most of its table.
    There, they get ids only if two rows say much more about a value than a shared id does.
    """
    is_low = is_strong or rows <= MAX_ROWS_FOR_LOW_MIN_COUNT
    return LOW_MIN_COUNT if is_low else DEFAULT_MIN_COUNT


def categorical_field(column: ColumnProfile) -> Field:
    texts, sample = column.texts, column.sample
    is_time = np.isfinite(column.parser.parse_times(texts).seconds)
    rules = dataclasses.replace(
        column.rules,
        ids=not (column.numbers.values % 1 > 0).any(),
        truths=column.is_boolean(),
        strict=bool((column.is_number | is_time)[column.is_present].all()),
        date_order=column.parser.date_order if is_time.any() else "",
    )
    keys = ColumnParser(column.parser.dataset, column.key, rules).parse(sample, with_keys=True).keys
    key_codes = np.arange(len(texts))
    if keys is not texts:  # some were normalised, and may share a key
        _, key_codes = dictionary_encode(keys)
    # NA beside empty cells is a category of its own, and so is version 1.10 beside version 1.1.
    shares_key = np.bincount(key_codes)[key_codes] > 1
    if shares_key.any():
        may_differ = is_in(texts, AMBIGUOUS_MISSING_TOKENS)
        may_differ |= matches(texts, categories.CODE_LIKE_NUMBER)
        verbatim = sorted(texts.filter(shares_key & may_differ).to_pylist())
        rules = dataclasses.replace(rules, verbatim=verbatim)
    entries = column.is_present[sample.codes]
    codes, targets = key_codes[sample.codes[entries]], column.targets[entries]
    is_strong = has_strong_effects(codes, targets, ordered=False)
    min_count = default_min_count(len(column.parser.dataset), is_strong)
    return Field(column.key, "categorical", rules, min_count=min_count)


def declared_numeric_fields(column: ColumnProfile) -> list[Field]:
    """Builds quantile buckets alone, for a column that is declared numeric."""
    return _bucket_fields(column, dataclasses.replace(column.rules, content="numbers"))


def number_fields(column: ColumnProfile, is_word: np.ndarray, has_fractions: bool) -> list[Field]:
    """Builds buckets for fractions, and ids with buckets for whole numbers and recurring codes."""
    rules = dataclasses.replace(_with_placeholders(column, is_word), content="numbers")
    is_continuous = has_fractions and column.recurring_share(column.is_number) < MAJORITY_SHARE
    if rules.separator is not None or is_continuous:
        return _bucket_fields(column, rules)
    grouped = column.targets_by_number()
    is_strong = has_strong_effects(grouped.codes, grouped.targets, ordered=True)
    if has_fractions and not is_strong:  # with strong effects they are codes, like 250.01
        return _bucket_fields(column, rules)

    may_be_ids = np.mean(column.counts[column.is_number] > 1) >= MIN_RECURRING_ID_SHARE
    word_count = column.counts[column.is_present & ~column.is_number].sum()
    has_words = word_count > MAX_TYPO_SHARE * len(column.sample.codes)
    rules = dataclasses.replace(
        rules,
        ids=not has_fractions and _are_large_ids(grouped),
        strict=not (may_be_ids or has_words),
    )
    edges = quantile_edges(column.numbers.values[column.sample.codes])
    min_count = default_min_count(len(column.parser.dataset), is_strong)
    fields = [Field(column.key, "discrete", rules, edges, min_count=min_count)]
    # Values with ids of their own would each have to learn a trend anew, so it gets a field.
    frequent_count = (column.is_number & (column.counts >= min_count)).sum()
    if frequent_count > len(edges) and has_trend(*grouped, edges):
        fields.append(Field(column.key, "numeric", rules, edges))
    return fields + _unix_time_fields(column.key, rules, grouped)


def time_fields(column: ColumnProfile, seconds: np.ndarray, is_time: np.ndarray) -> list[Field]:
    """Builds a field for the time itself, and for its hour and weekday if it has them."""
    rules = dataclasses.replace(
        _with_placeholders(column, ~is_time), content="times", date_order=column.parser.date_order
    )
    kind: FieldKind = "discrete" if column.recurring_share(is_time) >= 0.5 else "numeric"
    fields = [Field(column.key, kind, rules, quantile_edges(seconds[column.sample.codes]))]
    seconds = seconds[np.isfinite(seconds)]
    if len(np.unique(seconds % DAY)) > 1:
        fields.append(Field(column.key, "hour of day", rules))
    if (seconds // DAY).any():  # times of day without a date are on day 0
        fields.append(Field(column.key, "day of week", rules))
    return fields


def _bucket_fields(column: ColumnProfile, rules: ParseRules) -> list[Field]:
    """Builds one field of quantile buckets, or one for each position if the cells are vectors."""
    values = column.numbers.values[column.sample.codes]
    if rules.separator is not None:
        lengths, values = lists.vector_lengths(column.sample.entry_rows(), values)
        length = int(lengths.max(initial=1))
        if length <= MAX_VECTOR_LENGTH and np.isin(lengths, (0, length)).all():
            return [
                Field(column.key, "numeric", rules, quantile_edges(component), position=position)
                for position, component in enumerate(values.reshape(-1, length).T)
            ]
    return [Field(column.key, "numeric", rules, quantile_edges(values))]


def _with_placeholders(column: ColumnProfile, is_unparsed: np.ndarray) -> ParseRules:
    """Returns the rules with the words that recur among numbers or times, if there are few.

    A lone one is the column's way to write a missing value. Beside other words or missing values it
    means something else, and gets an id.
    """
    is_word = is_unparsed & column.is_present
    words = pc.utf8_lower(column.texts.filter(is_word)).to_pylist()
    counts = Counter[str]()
    for word, count in zip(words, column.counts[is_word].tolist(), strict=True):
        counts[word] += count
    recurring = sorted(word for word, count in counts.items() if count > 1)
    if not recurring or len(counts) > MAX_PLACEHOLDERS:
        return column.rules
    have_ids = len(recurring) > 1 or not column.is_present.all()
    return dataclasses.replace(column.rules, placeholders=recurring, placeholders_have_ids=have_ids)


def _are_large_ids(grouped: GroupedTargets) -> bool:
    """Tells whether the top quarter of the values, which a float would round first, are ids.

    Large counts do not recur, and large amounts are round.
    """
    largest = slice(len(grouped.values) * 3 // 4, None)
    are_amounts = (grouped.values[largest] % 1000 == 0).all()
    recurring_share = np.mean(np.bincount(grouped.codes)[largest] > 1)
    return bool(recurring_share >= MIN_RECURRING_ID_SHARE and not are_amounts)


def _unix_time_fields(key: str, rules: ParseRules, grouped: GroupedTargets) -> list[Field]:
    """Builds an hour or weekday field for what may be Unix times, if the targets follow it."""
    fields = []
    earliest, latest = UNIX_TIME_RANGE
    for per_second in UNIX_TIME_UNITS:
        seconds = grouped.values / per_second
        if not (len(seconds) and earliest < seconds[0] and seconds[-1] < latest):
            continue
        for cycle, length in CYCLE_LENGTHS.items():
            field = Field(key, cycle, rules, per_second=per_second)
            ids = bucket_ids(field, grouped.values)
            edges_between_ids = (FIRST_VALUE_ID + 0.5 + np.arange(length - 1)).tolist()
            if has_trend(ids, grouped.codes, grouped.targets, edges_between_ids):
                fields.append(field)
    return fields

"""Infers one column's type, from its declared type and a sample of its training cells.

The column's name plays no part. docs/data.md lists the outcomes under "Columns".
"""

import numpy as np

from fastrec.data import DataError
from fastrec.data.io.cells import MISSING_TOKENS, Cells
from fastrec.data.io.dataset import Dataset
from fastrec.data.messages import spell_option
from fastrec.data.parsing import categories, lists, numbers
from fastrec.data.parsing.column import ColumnParser
from fastrec.data.parsing.rules import ParseRules
from fastrec.data.parsing.sample import infer_number_format
from fastrec.data.tabular.fields import CYCLE_LENGTHS, Field
from fastrec.data.tabular.schema import column_fields
from fastrec.data.tabular.schema.profile import MAJORITY_SHARE, ColumnProfile
from fastrec.data.tabular.schema.statistics import MAX_BUCKETS, has_trend, quantile_edges
from fastrec.data.utils.strings import is_empty, is_in, matches


def infer_column(
    dataset: Dataset, key: str, role: str | None, sample: Cells, targets: np.ndarray
) -> list[Field]:
    """Returns the column's fields, or none if it has no values. `targets` is for all rows."""
    rules = ParseRules(separator=_infer_list_separator(dataset, key, role, sample))
    sample = ColumnParser(dataset, key, rules).split_lists(sample)
    if is_empty(sample.texts).all():
        return []
    if role == "avazu hours":
        return [Field(key, cycle, ParseRules("avazu hours")) for cycle in CYCLE_LENGTHS]
    rules = infer_number_format(dataset, key, rules, sample)
    column = ColumnProfile(ColumnParser(dataset, key, rules), sample, targets)
    if role == "numeric":
        return column_fields.declared_numeric_fields(column)
    if role == "categorical" or sample.declared_type == "category" or column.is_boolean():
        return [column_fields.categorical_field(column)]
    return _infer_from_values(column)


def _infer_from_values(column: ColumnProfile) -> list[Field]:
    """Chooses between times, numbers and categories."""
    is_word = column.is_present & ~(column.is_number | column.numbers.ambiguous)
    if is_word.any():
        times = column.parser.parse_times(column.texts)
        is_time = np.isfinite(times.seconds) | times.ambiguous
        # If some are no time of day, as 25:50 is not, then all are durations.
        are_durations = matches(column.texts, r"^\d+:[\d:]+$")[~is_time].any()
        if column.rules.separator is None and column.is_mostly(is_time) and not are_durations:
            return column_fields.time_fields(column, times.seconds, is_time)
        # A number with a unit, like $5, counts towards a numeric column. It is then an error
        # there, and does not silently become a rare category.
        is_word &= ~numbers.looks_like_number(column.texts)
    is_numeric = column.is_present & ~is_word
    if not column.is_mostly(is_numeric):
        return [column_fields.categorical_field(column)]
    whole_share = np.mean(column.numbers.values[is_numeric] % 1 == 0)
    has_fractions = bool(whole_share < MAJORITY_SHARE)
    are_codes = _are_versions(column) if has_fractions else _are_identifiers(column)
    if are_codes:
        return [column_fields.categorical_field(column)]
    return column_fields.number_fields(column, is_word, has_fractions)


def _are_versions(column: ColumnProfile) -> bool:
    """Tells whether a few fractions include both 3.1 and 3.10, as no program's numbers would."""
    fractions = column.numbers.values[column.numbers.values % 1 > 0]
    has_two_spellings = len(np.unique(fractions)) < len(fractions)
    if not has_two_spellings or len(fractions) > MAX_BUCKETS:
        return False
    return bool(matches(column.texts, categories.CODE_LIKE_NUMBER).any())


def _are_identifiers(column: ColumnProfile) -> bool:
    """Tells whether whole numbers are certainly ids, and not counts.

    They are in a list. So are digits that are declared as strings, unless the targets follow their
    size, as they do where a whole file was loaded as text.
    """
    if column.rules.separator is not None:
        return True
    if column.sample.declared_type != "string" or not column.numbers.plain.equals(column.texts):
        return False
    values, codes, targets = column.targets_by_number()
    return not has_trend(values, codes, targets, quantile_edges(values[codes]))


def _infer_list_separator(
    dataset: Dataset, key: str, role: str | None, sample: Cells
) -> str | None:
    """Returns what separates the values of a list, or None if the column has no lists."""
    present = sample.texts.filter(~is_in(sample.texts, MISSING_TOKENS))
    if role != "multi" and not sample.is_list:
        is_declared = role is not None or sample.declared_type == "category"
        if is_declared or not len(present) or not lists.is_literal(present).all():
            return None
    if dataset.options.list_separator:
        return dataset.options.list_separator
    if dataset.names[key].lower().endswith(("token_seq", "float_seq")):  # RecBole's lists
        return " "
    if sample.is_list:
        return lists.DEFAULT_SEPARATOR
    candidates = lists.candidate_separators(present)
    if len(candidates) == 1:
        return candidates[0]
    problem = f"both {' and '.join(map(repr, candidates))}" if candidates else "no usual separator"
    raise DataError(
        f"{dataset.name}: the lists in the column {dataset.names[key]!r} have {problem}; name "
        f"their separator with {spell_option('list_separator')}"
    )

"""Parses one column of a dataset by its `ParseRules`."""

import dataclasses
import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastrec.data.io.cells import FLOAT_TYPES, MISSING_TOKENS, NUMBER_TYPES, Cells
from fastrec.data.io.dataset import Dataset
from fastrec.data.messages import spell_option
from fastrec.data.parsing import categories, lists, numbers, times
from fastrec.data.parsing.rules import ParseRules
from fastrec.data.utils.arrays import first_true
from fastrec.data.utils.strings import any_has_byte, is_empty, is_in, matches, replace_where

# A number or a time that has more than one spelling has a digit beside one of these marks.
_PUNCTUATED_NUMBER = r"\d[-+.,:/ '\x{a0}\x{202f}]|[-+.,]\d"
_PUNCTUATION_BYTES = b"-+.,:/ '\xc2\xe2"  # the first byte of each mark in UTF-8


@dataclass(frozen=True)
class ParsedCells:
    """The values of one block of a column. Each array has an element for each of `cells.texts`."""

    cells: Cells
    keys: pa.Array | None = None  # what a vocabulary holds: the canonical text, or "" if missing
    numbers: np.ndarray | None = None  # NaN where there is none; a time is in seconds
    # For each reason to reject a text, a mask of the texts that it applies to.
    errors: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    placeholders: np.ndarray | None = None  # the index in `rules.placeholders`, or else -1


class ColumnParser:
    """Parses one column of one dataset.

    An ambiguous cell, like 1,234 or 3/1/2024, is parsed as an option says; or else as other cells
    of the column prove; or else as the training data showed. Failing all three it is an error.
    """

    def __init__(self, dataset: Dataset, column: str, rules: ParseRules) -> None:
        self.dataset, self.column, self.rules = dataset, column, rules

    def parsed_blocks(self, with_keys: bool) -> Iterator[ParsedCells]:
        """Yields each block's values. A cell that cannot be parsed raises, with its line."""
        for block, cells in enumerate(self.cell_blocks()):
            if cells.is_list and self.rules.separator is None and cells.weights is None:
                self._check_single_values(block, cells)
            parsed = self.parse(cells, with_keys)
            for reason, is_invalid in parsed.errors.items():
                self.dataset.reject_invalid(block, self.column, cells, is_invalid, reason)
            yield parsed

    def cell_blocks(self) -> Iterator[Cells]:
        """Yields each block's cells, with lists split into entries."""
        if self.rules.separator is None:
            return self.dataset.column(self.column)
        return self.dataset.derived_column(self.column, self.rules.separator, self.split_lists)

    def split_lists(self, cells: Cells) -> Cells:
        if self.rules.separator is None:
            return cells
        separator = self.dataset.options.list_separator or self.rules.separator
        return lists.split(cells, separator, parse_literals=self.rules.spelling > 1)

    def parse(self, cells: Cells, with_keys: bool) -> ParsedCells:
        """Parses without raising. Categories always get keys; numbers and times, `with_keys`."""
        if cells.weights is not None:  # libFM's ids
            return ParsedCells(cells, cells.texts)
        if self.rules.content == "text":
            return self._parse_as_categories(cells)
        if self.rules.content == "numbers":
            return self._parse_as_numbers(cells, with_keys)
        return self._parse_as_times(cells, with_keys)

    def parse_numbers(self, cells: Cells) -> numbers.ParsedNumbers:
        return numbers.parse(cells.texts, lambda: self.number_format(cells))

    def parse_times(self, texts: pa.Array) -> times.ParsedTimes:
        if self.rules.content == "avazu hours":
            texts = times.avazu_to_iso(texts)
        return times.parse(texts, lambda: self.date_order)

    def number_format(self, cells: Cells) -> numbers.NumberFormat:
        if cells.declared_type in NUMBER_TYPES:  # the reader formatted these itself
            return numbers.NumberFormat(".")
        return self._text_number_format

    @functools.cached_property
    def _text_number_format(self) -> numbers.NumberFormat:
        if self.dataset.options.decimal:
            return numbers.NumberFormat.with_decimal(self.dataset.options.decimal)
        detected = numbers.detect_format(cells.texts for cells in self.cell_blocks())
        if detected is not None:
            return detected
        return numbers.NumberFormat(self.rules.decimal, self.rules.thousands)

    @functools.cached_property
    def date_order(self) -> str:
        """One of `options.DATE_ORDERS`, or "" if it is unknown."""
        if self.dataset.options.date_order:
            return self.dataset.options.date_order
        candidates = times.candidate_date_orders(cells.texts for cells in self.cell_blocks())
        if len(candidates) == 1:
            return candidates[0]
        return self.rules.date_order if self.rules.date_order in candidates else ""

    def _parse_as_numbers(self, cells: Cells, with_keys: bool) -> ParsedCells:
        """Parses numbers. In a column with a vocabulary, some words among them are categories."""
        texts, rules = cells.texts, self.rules
        parsed = self.parse_numbers(cells)
        is_missing = self._find_missing(texts, parsed.values)
        is_bad_word = np.isnan(parsed.values) & ~is_missing
        errors = {_ambiguous_number_reason(): parsed.ambiguous}
        if rules.ids:
            errors[_rounded_id_reason()] = numbers.lost_precision(parsed, cells.declared_type)
        if rules.assumed_decimal and not self.dataset.options.decimal:
            errors[_assumed_decimal_reason()] = matches(texts, r"^-?\d{4,}$")
        keys = None
        if with_keys:
            keys = numbers.canonical(parsed, may_be_hexadecimal=False)
            keys = _clear_missing(categories.normalise_words(keys), is_missing)
            if is_bad_word.any():
                is_mistake = numbers.looks_like_number(texts)
                if rules.strict:  # every word is then a mistake, but not a code like T8H1N
                    is_mistake |= ~matches(texts, r"\d")
                is_bad_word &= is_mistake
        errors[f"expected a number without a unit{_categorical_hint()}"] = is_bad_word
        return ParsedCells(cells, keys, parsed.values, errors, self._find_placeholders(texts))

    def _parse_as_times(self, cells: Cells, with_keys: bool) -> ParsedCells:
        seconds, ambiguous = self.parse_times(cells.texts)
        is_unparsed = np.isnan(seconds) & ~self._find_missing(cells.texts, seconds)
        errors = {
            ambiguous_date_reason(): ambiguous,
            f"expected a time like 2024-01-31 09:30{_categorical_hint()}": is_unparsed,
        }
        keys = times.canonical(seconds) if with_keys else None
        return ParsedCells(cells, keys, seconds, errors, self._find_placeholders(cells.texts))

    def _parse_as_categories(self, cells: Cells) -> ParsedCells:
        texts, rules = cells.texts, self.rules
        if rules.spelling == 1:
            return ParsedCells(cells, categories.normalise_as_version_1(texts))
        is_float = cells.declared_type in FLOAT_TYPES
        if not is_float and categories.are_canonical(texts):
            return ParsedCells(cells, texts)
        keys, errors = categories.normalise_words(texts), {}
        # A category that is a number or a time gets that value's canonical spelling.
        may_be_value = np.full(len(texts), is_float)
        if any_has_byte(texts, _PUNCTUATION_BYTES):
            may_be_value |= matches(texts, _PUNCTUATED_NUMBER)
        if may_be_value.any():
            subset = dataclasses.replace(cells, texts=keys.filter(may_be_value))
            subset_keys, subset_errors = self._normalise_values(subset)
            keys = replace_where(keys, may_be_value, subset_keys)
            for reason, is_invalid in subset_errors.items():
                errors[reason] = np.zeros(len(texts), bool)
                errors[reason][may_be_value] = is_invalid
        keys = _clear_missing(keys, is_in(texts, MISSING_TOKENS))
        if rules.truths:
            keys = categories.normalise_booleans(keys)
        is_verbatim = is_in(texts, rules.verbatim)
        keys = replace_where(keys, is_verbatim, texts.filter(is_verbatim))
        return ParsedCells(cells, keys, errors=errors)

    def _normalise_values(self, cells: Cells) -> tuple[pa.Array, dict[str, np.ndarray]]:
        """Respells the categories that are numbers or times. Returns the keys and the errors."""
        as_numbers, as_times = self.parse_numbers(cells), self.parse_times(cells.texts)
        is_time = ~np.isnan(as_times.seconds)
        time_keys = times.canonical(as_times.seconds[is_time])
        keys = replace_where(numbers.canonical(as_numbers), is_time, time_keys)
        errors = {}
        if self.rules.ids:
            errors[_rounded_id_reason()] = numbers.lost_precision(as_numbers, cells.declared_type)
        if self.rules.strict:
            errors[_ambiguous_number_reason()] = as_numbers.ambiguous
            errors[ambiguous_date_reason()] = as_times.ambiguous
        return keys, errors

    def _find_placeholders(self, texts: pa.Array) -> np.ndarray | None:
        if not self.rules.placeholders_have_ids:
            return None
        words = pa.array(self.rules.placeholders, texts.type)
        return pc.index_in(pc.utf8_lower(texts), words).fill_null(-1).to_numpy()

    def _find_missing(self, texts: pa.Array, values: np.ndarray) -> np.ndarray:
        """Marks the texts without a value that are a missing-value token or a placeholder."""
        missing = np.isnan(values)
        words = [word.lower() for word in (*MISSING_TOKENS, *self.rules.placeholders)]
        missing[missing] = is_in(pc.utf8_lower(texts.filter(missing)), words)
        return missing

    def _check_single_values(self, block: int, cells: Cells) -> None:
        rows = cells.entry_rows()
        repeated = first_true(rows[1:] == rows[:-1])
        if repeated is not None:
            problem = f"has a list as its {self.dataset.names[self.column]}; expected one value"
            raise self.dataset.row_error(block, rows[repeated], problem)


def _clear_missing(keys: pa.Array, is_missing: np.ndarray) -> pa.Array:
    to_clear = is_missing & ~is_empty(keys)
    return replace_where(keys, to_clear, [""] * int(to_clear.sum()))


# The reasons are functions, since `option` spells an option as the present caller would.


def ambiguous_date_reason() -> str:
    return (
        "the order of day and month is ambiguous. Name it with "
        f"{spell_option('date_order', 'dmy')} or {spell_option('date_order', 'mdy')}"
    )


def _ambiguous_number_reason() -> str:
    return (
        "the mark may be a decimal mark or a thousands separator. Name the file's decimal mark "
        f"with {spell_option('decimal', '.')} or {spell_option('decimal', ',')}"
    )


def _assumed_decimal_reason() -> str:
    return (
        "training had only numbers like 8.123, and took the point for a decimal point. If it was, "
        f"give {spell_option('decimal', '.')}; if not, train again with "
        f"{spell_option('decimal', ',')}"
    )


def _rounded_id_reason() -> str:
    return (
        "a float has rounded this id. Save the column as text or integers (in training, "
        f"{spell_option('numeric')} reads it as amounts)"
    )


def _categorical_hint() -> str:
    options = f"{spell_option('categorical')} or {spell_option('multi')}"
    return f" (in training, {options} reads a column as text)"

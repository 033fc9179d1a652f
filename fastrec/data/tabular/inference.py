"""Decides how one column is read, from its declared type and a sample of its training cells."""

import dataclasses
from collections import Counter

import numpy as np
import pyarrow.compute as pc

from fastrec.data import DataError
from fastrec.data.io.cells import (
    DOUBTFUL_MISSING,
    MISSING,
    Cells,
    blank,
    dictionary_encoded,
    matching,
)
from fastrec.data.io.dataset import Dataset
from fastrec.data.messages import option
from fastrec.data.tabular import lists, numbers, spelling, times
from fastrec.data.tabular.entries import number_ids, vector_lengths
from fastrec.data.tabular.fields import CYCLES, FIRST_VALUE, USUAL_MIN_COUNT, Field, Kind, Reading
from fastrec.data.tabular.sample import find_marks
from fastrec.data.tabular.statistics import (
    MOST_BUCKETS,
    bucket_edges,
    has_trend,
    values_matter_singly,
)
from fastrec.data.tabular.values import ColumnReader

MOSTLY = 0.9
MOST_PLACEHOLDERS = 3  # distinct words, like "unknown", among numbers or times
MOST_TRUTH_SPELLINGS = 8  # such as true, True, 1 and 1.0
EPOCH_RANGE = (6e8, 4.2e9)  # seconds since 1970, from 1989 to 2103
REPEATED_IDS_SHARE = 0.2  # of distinct whole numbers that recur, from which on they may be ids
TYPO_SHARE = 0.01  # of cells; fewer words than this among counts are mistakes
LONGEST_VECTOR = 256  # whose numbers each get a field


def _min_count(codes: np.ndarray, targets: np.ndarray, ordered: bool) -> int:
    return 2 if values_matter_singly(codes, targets, ordered) else USUAL_MIN_COUNT


class ColumnInference:
    """Infers one column's fields from its sample."""

    def __init__(
        self, dataset: Dataset, key: str, role: str | None, sample: Cells, targets: np.ndarray
    ) -> None:
        self.dataset, self.key, self.role = dataset, key, role
        self.reading = Reading(separator=self._separator(sample))
        self.sample = self._reader().split(sample)
        self.targets = targets[self.sample.entry_rows()]
        self.counts = np.bincount(self.sample.codes, minlength=len(self.sample.texts))
        self.filled = ~spelling.among(self.sample.texts, MISSING)

    def fields(self) -> list[Field]:
        if blank(self.sample.texts).all():
            return []
        if self.role == "avazu hours":
            self.reading = Reading("avazu hours")
            return [self._field(cycle) for cycle in CYCLES]  # type: ignore[arg-type]
        self.reading = find_marks(self.dataset, self.key, self.reading, self.sample)
        parsed = self._reader().parse_numbers(self.sample)
        if self.role == "numeric":
            return self._number_fields(parsed, has_fractions=True)
        is_number = np.isfinite(parsed.values) | parsed.ambiguous
        if (
            self.role == "categorical"
            or self.sample.declared == "category"
            or self._has_truths(parsed)
        ):
            return [self._category_field(parsed)]
        words = self.filled & ~is_number
        if words.any():
            instants = self._reader().parse_times(self.sample.texts)
            is_time = np.isfinite(instants.seconds) | instants.ambiguous
            # Where some are no time of day, as 25:50 is not, all are durations.
            are_durations = matching(self.sample.texts, r"^\d+:[\d:]+$")[~is_time].any()
            if self.reading.separator is None and self._mostly(is_time) and not are_durations:
                return self._time_fields(instants, is_time)
            # A number with a unit, like $5, is no word. It makes the column one of numbers, so
            # that it is refused there instead of becoming a rare category.
            words &= ~numbers.number_like(self.sample.texts)
        numeric = self.filled & ~words
        if not self._mostly(numeric):
            return [self._category_field(parsed)]
        has_fractions = np.mean(parsed.values[numeric] % 1 == 0) < MOSTLY
        if self._has_versions(parsed) if has_fractions else not self._may_count(parsed):
            return [self._category_field(parsed)]
        self._note_placeholders(words)
        return self._number_fields(parsed, bool(has_fractions))

    def _has_truths(self, parsed: numbers.Numbers) -> bool:
        """Whether the column has true and false, and nothing else. Four letters are categories."""
        if self.filled.sum() > MOST_TRUTH_SPELLINGS:
            return False
        words = pc.unique(pc.utf8_lower(numbers.canonical(parsed).filter(self.filled)))
        letters = matching(words, "^[a-z]$").sum()
        return set(spelling.as_truths(words).to_pylist()) == {"false", "true"} and bool(
            letters <= 2
        )

    def _has_versions(self, parsed: numbers.Numbers) -> bool:
        """Whether a few values include both 3.1 and 3.10, as no program's numbers would."""
        is_fraction = parsed.values % 1 > 0
        values = parsed.values[is_fraction]
        return len(np.unique(values)) < len(values) <= MOST_BUCKETS and bool(
            matching(self.sample.texts, spelling.DOUBTFUL_NUMBER).any()
        )

    def _may_count(self, parsed: numbers.Numbers) -> bool:
        """Whole numbers in lists are ids. So are digits that are declared as text, unless the
        labels follow their size, as they do where a whole file was read as text."""
        if self.reading.separator is not None:
            return False
        if self.sample.declared != "string" or not parsed.plain.equals(self.sample.texts):
            return True
        distinct, codes, targets = self._by_value(parsed.values, np.isfinite(parsed.values))
        return has_trend(distinct, codes, targets, bucket_edges(distinct[codes]))

    def _reader(self) -> ColumnReader:
        return ColumnReader(self.dataset, self.key, self.reading)

    def _note(self, **facts: object) -> None:
        self.reading = dataclasses.replace(self.reading, **facts)  # type: ignore[arg-type]

    def _field(self, kind: Kind, **settings: object) -> Field:
        return Field(self.key, kind, self.reading, **settings)  # type: ignore[arg-type]

    def _mostly(self, chosen: np.ndarray) -> bool:
        """Whether nearly all filled cells are the `chosen` texts, or nearly all distinct ones."""
        if not chosen.any():
            return False
        by_cells = self.counts[chosen].sum() / self.counts[self.filled].sum()
        return max(by_cells, chosen.sum() / self.filled.sum()) >= MOSTLY

    def _separator(self, sample: Cells) -> str | None:
        """What parts the values of a list, or None if the column has no lists."""
        filled = sample.texts.filter(~spelling.among(sample.texts, MISSING))
        if self.role != "multi" and not sample.listed:
            is_declared = self.role or sample.declared == "category"
            if is_declared or not len(filled) or not lists.is_literal(filled).all():
                return None
        if given := self.dataset.options.list_separator:
            return given
        if self.dataset.names[self.key].lower().endswith(("token_seq", "float_seq")):
            return " "
        possible = [lists.USUAL_SEPARATOR] if sample.listed else lists.possible_separators(filled)
        if len(possible) != 1:
            found = (
                f"both {' and '.join(map(repr, possible))}" if possible else "no usual separator"
            )
            raise DataError(
                f"{self.dataset.name}: the lists in the column {self.dataset.names[self.key]!r} "
                f"have {found}; name what parts their values with {option('list_separator')}"
            )
        return possible[0]

    def _note_placeholders(self, unread: np.ndarray) -> None:
        """Notes the words that recur among numbers or times, if there are few of them.

        A lone one is the column's way to write an empty cell. Beside other words or empty cells, it
        means something else, and gets an id.
        """
        words = Counter[str]()
        chosen = unread & self.filled
        lower = pc.utf8_lower(self.sample.texts.filter(chosen)).to_pylist()
        for word, count in zip(lower, self.counts[chosen].tolist(), strict=True):
            words[word] += count
        found = sorted(x for x in words if words[x] > 1)
        if found and len(words) <= MOST_PLACEHOLDERS:
            have_ids = len(found) > 1 or not self.filled.all()
            self._note(placeholders=found, placeholders_have_ids=have_ids)

    def _by_value(self, values: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, ...]:
        """`values` has one for each text. For the cells with the `chosen` texts, this gives the
        distinct values in order, each cell's index among them, and each cell's target."""
        indices = np.zeros(len(values), np.int64)
        distinct, indices[chosen] = np.unique(values[chosen], return_inverse=True)
        cells = chosen[self.sample.codes]
        return distinct, indices[self.sample.codes[cells]], self.targets[cells]

    def _repeated_share(self, chosen: np.ndarray) -> float:
        """Of the `chosen` cells, those whose text comes more than once."""
        return self.counts[chosen & (self.counts > 1)].sum() / max(1, self.counts[chosen].sum())

    def _category_field(self, parsed: numbers.Numbers) -> Field:
        texts, reader = self.sample.texts, self._reader()
        is_number, instants = np.isfinite(parsed.values), reader.parse_times(texts)
        is_typed = is_number | np.isfinite(instants.seconds)
        self._note(
            ids=not (parsed.values % 1 > 0).any(),
            truths=self._has_truths(parsed),
            strict=bool(is_typed[self.filled].all()),
            date_order=reader.date_order if np.isfinite(instants.seconds).any() else "",
        )
        keys = self._reader().read(self.sample, with_keys=True).keys
        codes = np.arange(len(texts)) if keys is self.sample.texts else dictionary_encoded(keys)[1]
        # NA beside empty cells is a value, and so is version 1.10 beside version 1.1.
        if (shared := np.bincount(codes)[codes] > 1).any():
            doubtful = spelling.among(texts, DOUBTFUL_MISSING)
            doubtful |= matching(texts, spelling.DOUBTFUL_NUMBER)
            self._note(verbatim=sorted(texts.filter(shared & doubtful).to_pylist()))
        cells = self.filled[self.sample.codes]
        codes, targets = codes[self.sample.codes[cells]], self.targets[cells]
        return self._field("categorical", min_count=_min_count(codes, targets, ordered=False))

    def _number_fields(self, parsed: numbers.Numbers, has_fractions: bool) -> list[Field]:
        self._note(content="numbers")
        values, is_number = parsed.values[self.sample.codes], np.isfinite(parsed.values)
        if self.reading.separator is not None:
            return self._vector_fields(values)
        edges = bucket_edges(values)
        if self.role == "numeric" or (has_fractions and self._repeated_share(is_number) < MOSTLY):
            return [self._field("numeric", edges=edges)]
        distinct, codes, targets = self._by_value(parsed.values, is_number)
        min_count = _min_count(codes, targets, ordered=True)
        if has_fractions and min_count == USUAL_MIN_COUNT:  # otherwise they are codes, like 250.01
            return [self._field("numeric", edges=edges)]
        are_ids = bool(np.mean(self.counts[is_number] > 1) >= REPEATED_IDS_SHARE)
        has_words = self.counts[self.filled & ~is_number].sum() > TYPO_SHARE * len(values)
        # Only large numbers get rounded. Large counts do not recur, and large amounts are round.
        largest = slice(len(distinct) * 3 // 4, None)
        are_amounts = has_fractions or (distinct[largest] % 1000 == 0).all()
        recurring = np.mean(np.bincount(codes)[largest] > 1)
        are_large_ids = bool(recurring >= REPEATED_IDS_SHARE and not are_amounts)
        self._note(ids=are_large_ids, strict=not (are_ids or has_words))
        fields = [self._field("discrete", edges=edges, min_count=min_count)]
        # Values with ids of their own would each have to learn a trend anew, so it gets a field.
        is_frequent = is_number & (self.counts >= min_count)
        if is_frequent.sum() > len(edges) and has_trend(distinct, codes, targets, edges):
            fields.append(self._field("numeric", edges=edges))
        return fields + self._epoch_fields(distinct, codes, targets)

    def _epoch_fields(
        self, distinct: np.ndarray, codes: np.ndarray, targets: np.ndarray
    ) -> list[Field]:
        """Whole numbers may be Unix times. They get an hour or weekday that the labels follow."""
        fields = []
        for per_second in (1, 10**3, 10**6, 10**9):
            seconds = distinct / per_second
            if not (len(seconds) and EPOCH_RANGE[0] < seconds[0] and seconds[-1] < EPOCH_RANGE[1]):
                continue
            for cycle, count in CYCLES.items():
                field = self._field(cycle, per_second=per_second)  # type: ignore[arg-type]
                edges = (FIRST_VALUE + 0.5 + np.arange(count - 1)).tolist()
                if has_trend(number_ids(field, distinct), codes, targets, edges):
                    fields.append(field)
        return fields

    def _vector_fields(self, values: np.ndarray) -> list[Field]:
        """Lists of one length are vectors, in which each position has its own meaning."""
        lengths, values = vector_lengths(self.sample.entry_rows(), values)
        length = int(lengths.max(initial=1))
        if length > LONGEST_VECTOR or not np.isin(lengths, (0, length)).all():
            return [self._field("numeric", edges=bucket_edges(values))]
        return [
            self._field("numeric", edges=bucket_edges(own), position=position)
            for position, own in enumerate(values.reshape(-1, length).T)
        ]

    def _time_fields(self, instants: times.Instants, is_time: np.ndarray) -> list[Field]:
        self._note_placeholders(~is_time)
        self._note(
            content="times",
            date_order=self._reader().date_order,
        )
        seconds = instants.seconds[np.isfinite(instants.seconds)]
        kind: Kind = "discrete" if self._repeated_share(is_time) >= 0.5 else "numeric"
        fields = [self._field(kind, edges=bucket_edges(instants.seconds[self.sample.codes]))]
        if len(np.unique(seconds % times.DAY)) > 1:
            fields.append(self._field("hour of day"))
        if (seconds // times.DAY).any():  # times of day alone are on day 0
            fields.append(self._field("day of week"))
        return fields

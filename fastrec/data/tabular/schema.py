"""Decides how each column is read, from its declared type and its values in the training rows."""

import dataclasses
from collections import Counter

import numpy as np
import pyarrow.compute as pc

from fastrec.data import DataError
from fastrec.data.io.cells import RECBOLE_TYPE, Cells, blank, dictionary_encoded, matching
from fastrec.data.io.dataset import Dataset
from fastrec.data.io.files import natural_order
from fastrec.data.messages import option
from fastrec.data.options import Columns, listed_names
from fastrec.data.tabular import lists, numbers, presets, spelling, times
from fastrec.data.tabular.entries import vector_lengths
from fastrec.data.tabular.fields import CYCLES, USUAL_MIN_COUNT, Field, Kind, Reading
from fastrec.data.tabular.sample import CATEGORY_SAMPLE_ROWS, find_marks, sampled_rows, take_sample
from fastrec.data.tabular.statistics import bucket_edges, has_trend, values_matter_singly
from fastrec.data.tabular.values import ColumnReader
from fastrec.data.threads import in_threads

MOSTLY = 0.9
MOST_PLACEHOLDERS = 3  # distinct words, like "unknown", among fractions or times
REPEATED_IDS_SHARE = 0.2  # of distinct whole numbers that recur, from which on they may be ids
TYPO_SHARE = 0.01  # of cells; fewer words than this among counts are mistakes
LONGEST_VECTOR = 256  # whose numbers each get a field
# Columns that are filled in under a twentieth of the rows share a field, if there are many of them.
SPARSE_SHARE, MOST_SPARSE_COLUMNS = 0.05, 100

UNUSED = ("ignore", "label")  # the roles that give no field
_RECBOLE_ROLES = {":token": "categorical", ":token_seq": "multi", ":float_seq": "multi"}


def find_roles(dataset: Dataset, options: Columns, label: str, time: str | None) -> dict[str, str]:
    """The columns whose role is declared: by an option, a header's types, or a known log."""
    roles = dict.fromkeys(dataset.names, "entries") if dataset.is_sparse else {}
    for key, written in dataset.names.items():
        if (suffix := RECBOLE_TYPE.search(written.lower())) and suffix[0] in _RECBOLE_ROLES:
            roles[key] = _RECBOLE_ROLES[suffix[0]]
    roles |= presets.roles(dataset)
    saved_index = [key for key in dataset.names if key.startswith(("unnamed: ", "__index_level_"))]
    roles |= dict.fromkeys(saved_index + ([time] if time else []), "ignore")
    given = {label: "label"}
    for role in ("ignore", "numeric", "categorical", "multi"):
        for name in listed_names(getattr(options, role), dataset.names):
            key = dataset.find(name, role)
            if given.setdefault(key, role) != role:
                raise DataError(f"the column {name!r} cannot be both {given[key]} and {role}")
            if dataset.is_sparse and role != "ignore":
                raise DataError(
                    f"{option(role)} is for tables, but {dataset.name} has weighted ids"
                )
    if dataset.options.list_separator and "multi" not in (roles | given).values():
        raise DataError(f"{option('list_separator')} is for columns that {option('multi')} names")
    return roles | given


def infer_fields(
    dataset: Dataset, roles: dict[str, str], training: np.ndarray, targets: np.ndarray
) -> list[Field]:
    """The fields in the order of their columns' names, with buckets but no vocabularies yet."""
    usual, fewer = sampled_rows(training), sampled_rows(training, CATEGORY_SAMPLE_ROWS)
    used = [key for key in dataset.names if roles.get(key) not in UNUSED]

    def infer(key: str) -> tuple[list[Field], float]:
        sampled = fewer if roles.get(key) == "categorical" else usual
        sample = take_sample(dataset, key, sampled)
        filled_rows = sample.entry_rows()[sample.filled()]
        filled = np.count_nonzero(np.diff(filled_rows, prepend=-1)) / np.count_nonzero(sampled)
        if dataset.is_sparse:
            return [Field(key, "entries")], filled
        return _Column(dataset, key, roles.get(key), sample, targets).fields(), filled

    found = in_threads(infer, sorted(used, key=natural_order), dataset.mean_entries)
    is_sparse = [bool(fields) and filled < SPARSE_SHARE for fields, filled in found]
    if sum(is_sparse) <= MOST_SPARSE_COLUMNS:
        is_sparse = [False] * len(found)
    fields = [
        dataclasses.replace(field, pooled=pooled)
        for (own, _), pooled in zip(found, is_sparse, strict=True)
        for field in own
    ]
    return sorted(fields, key=lambda field: field.pooled)


def _min_count(codes: np.ndarray, targets: np.ndarray, ordered: bool) -> int:
    return 2 if values_matter_singly(codes, targets, ordered) else USUAL_MIN_COUNT


class _Column:
    """Infers one column's fields from its sample."""

    def __init__(
        self, dataset: Dataset, key: str, role: str | None, sample: Cells, targets: np.ndarray
    ) -> None:
        self.dataset, self.key, self.role = dataset, key, role
        self.reading = Reading(separator=self._separator(sample))
        self.sample = self._reader().split(sample)
        self.targets = targets[self.sample.entry_rows()]
        self.counts = np.bincount(self.sample.codes, minlength=len(self.sample.texts))
        self.filled = ~spelling.among(self.sample.texts, spelling.MISSING)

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
        if self.role == "categorical" or self.sample.declared == "category":
            return [self._category_field(parsed)]
        words = self.filled & ~is_number
        if words.any():
            instants = self._reader().parse_times(self.sample.texts)
            is_time = np.isfinite(instants.seconds) | instants.ambiguous
            if self.reading.separator is None and self._mostly(is_time):
                return self._time_fields(instants, is_time)
            # A number with a unit, like $5, is no word. It makes the column one of numbers, so
            # that it is refused there instead of becoming a rare category.
            words &= ~numbers.number_like(self.sample.texts)
        numeric = self.filled & ~words
        if not self._mostly(numeric):
            return [self._category_field(parsed)]
        has_fractions = np.mean(parsed.values[numeric] % 1 == 0) < MOSTLY
        if not has_fractions and not self._may_count(parsed):
            return [self._category_field(parsed)]
        limit = MOST_PLACEHOLDERS if has_fractions else 1
        self._note(placeholders=self._placeholders(words, limit))
        return self._number_fields(parsed, bool(has_fractions))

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
        filled = sample.texts.filter(~spelling.among(sample.texts, spelling.MISSING))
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

    def _placeholders(self, unread: np.ndarray, limit: int) -> list[str]:
        """The words that recur among numbers or times, if there are few of them."""
        words = Counter[str]()
        chosen = unread & self.filled
        lower = pc.utf8_lower(self.sample.texts.filter(chosen)).to_pylist()
        for word, count in zip(lower, self.counts[chosen].tolist(), strict=True):
            words[word] += count
        return sorted(x for x in words if words[x] > 1) if len(words) <= limit else []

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
            strict=bool(is_typed[self.filled].all()),
            date_order=reader.date_order if np.isfinite(instants.seconds).any() else "",
        )
        keys = self._reader().read(self.sample, with_keys=True).keys
        codes = np.arange(len(texts)) if keys is self.sample.texts else dictionary_encoded(keys)[1]
        # NA beside empty cells is a value, and so is version 1.10 beside version 1.1.
        if (shared := np.bincount(codes)[codes] > 1).any():
            doubtful = spelling.among(texts, spelling.DOUBTFUL_MISSING)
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
        self._note(ids=are_ids and not has_fractions, strict=not (are_ids or has_words))
        fields = [self._field("discrete", edges=edges, min_count=min_count)]
        # Values with ids of their own would each have to learn a trend anew, so it gets a field.
        is_frequent = is_number & (self.counts >= min_count)
        if is_frequent.sum() > len(edges) and has_trend(distinct, codes, targets, edges):
            fields.append(self._field("numeric", edges=edges))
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
        self._note(
            content="times",
            placeholders=self._placeholders(~is_time, MOST_PLACEHOLDERS),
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

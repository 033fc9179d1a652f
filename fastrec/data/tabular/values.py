"""A column's cells as values, by its `Reading`. Training and scoring both read them here."""

import dataclasses
import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastrec.data.io.cells import MISSING, NUMBER_TYPES, Cells, blank, has_bytes, matching, replaced
from fastrec.data.io.dataset import Dataset
from fastrec.data.messages import option
from fastrec.data.tabular import lists, numbers, spelling, times
from fastrec.data.tabular.fields import Reading

# A number or an instant with more than one spelling has a digit beside one of these marks.
_MARKED = r"\d[-+.,:/ '\x{a0}\x{202f}]|[-+.,]\d"


@dataclass(frozen=True)
class Values:
    """What `cells.texts` stand for. Each array has an element for each text."""

    cells: Cells
    keys: pa.Array | None = None  # one spelling for each value, and "" for a missing one
    numbers: np.ndarray | None = None  # NaN where there is none; an instant is in seconds
    problems: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)  # by explanation
    placeholders: np.ndarray | None = None  # a placeholder's index if it has an id, and else -1


class ColumnReader:
    """Reads one column of one dataset.

    A cell like 1,234 or 3/1/2024 is read as an option says; or else as other cells of the column
    prove; or else as training showed. Failing all three it is refused, and never guessed.
    """

    def __init__(self, dataset: Dataset, column: str, reading: Reading) -> None:
        self.dataset, self.column, self.reading = dataset, column, reading

    def blocks(self) -> Iterator[Cells]:
        """Each block's cells, with lists split into entries."""
        if self.reading.separator is None:
            return self.dataset.column(self.column)
        return self.dataset.derived_column(self.column, self.reading.separator, self.split)

    def split(self, cells: Cells) -> Cells:
        if self.reading.separator is None:
            return cells
        separator = self.dataset.options.list_separator or self.reading.separator
        return lists.split(cells, separator, literals=self.reading.spelling > 1)

    def values(self, with_keys: bool) -> Iterator[Values]:
        """Each block's values. A cell that cannot be read is refused by its line."""
        for block, cells in enumerate(self.blocks()):
            if cells.listed and self.reading.separator is None:
                self._expect_one_entry_a_row(block, cells)
            values = self.read(cells, with_keys)
            for why, bad in values.problems.items():
                self.dataset.refuse(block, self.column, cells, bad, why)
            yield values

    def read(self, cells: Cells, with_keys: bool) -> Values:
        """Categories always have keys. Numbers and instants have them if they are asked for."""
        if cells.weights is not None:  # libFM's ids
            return Values(cells, cells.texts)
        if self.reading.content == "text":
            return self._categories(cells)
        if self.reading.content == "numbers":
            return self._numbers(cells, with_keys)
        return self._times(cells, with_keys)

    def find_marks(self, cells: Cells) -> numbers.Marks:
        return numbers.Marks(".") if cells.declared in NUMBER_TYPES else self._marks

    @functools.cached_property
    def _marks(self) -> numbers.Marks:
        if given := self.dataset.options.decimal:
            return numbers.Marks.of(given)
        proven = numbers.proven_marks(cells.texts for cells in self.blocks())
        return proven or numbers.Marks(self.reading.decimal, self.reading.thousands)

    @functools.cached_property
    def date_order(self) -> str:
        if given := self.dataset.options.date_order:
            return given
        possible = times.possible_orders(cells.texts for cells in self.blocks())
        if len(possible) == 1:
            return possible[0]
        return self.reading.date_order if self.reading.date_order in possible else ""

    def parse_numbers(self, cells: Cells) -> numbers.Numbers:
        return numbers.parse(cells.texts, lambda: self.find_marks(cells))

    def parse_times(self, texts: pa.Array) -> times.Instants:
        texts = times.from_avazu(texts) if self.reading.content == "avazu hours" else texts
        return times.parse(texts, lambda: self.date_order)

    def _numbers(self, cells: Cells, with_keys: bool) -> Values:
        """With keys, a word among the numbers is a category, unless the reading is strict."""
        parsed = self.parse_numbers(cells)
        missing = self._missing(cells.texts, parsed.values)
        words = np.isnan(parsed.values) & ~missing
        problems = {_ambiguous_number(): parsed.ambiguous}
        if self.reading.ids:
            problems[_rounded_id()] = numbers.rounded(cells, parsed)
        if self.reading.assumed_decimal and not self.dataset.options.decimal:
            problems[_assumed_decimal()] = matching(cells.texts, r"^-?\d{4,}$")
        keys = None
        if with_keys:
            keys = numbers.canonical(parsed, may_be_hexadecimal=False)
            keys = _emptied(spelling.canonical_words(keys), missing)
            if words.any() and not self.reading.strict:
                words &= numbers.number_like(cells.texts)
            elif words.any():  # a code like T8H1N is no mistake
                words &= numbers.number_like(cells.texts) | ~matching(cells.texts, r"\d")
        problems[f"expected a number without a unit{_or_else_categories()}"] = words
        return Values(cells, keys, parsed.values, problems, self._placeholders(cells.texts))

    def _times(self, cells: Cells, with_keys: bool) -> Values:
        seconds, ambiguous = self.parse_times(cells.texts)
        unread = np.isnan(seconds) & ~self._missing(cells.texts, seconds)
        expected = f"expected a time like 2024-01-31 09:30{_or_else_categories()}"
        problems = {_ambiguous_date(): ambiguous, expected: unread}
        keys = times.canonical(seconds) if with_keys else None
        return Values(cells, keys, seconds, problems, self._placeholders(cells.texts))

    def _categories(self, cells: Cells) -> Values:
        texts, reading = cells.texts, self.reading
        if reading.spelling == 1:
            return Values(cells, spelling.as_version_1(texts))
        is_float = cells.declared in ("float32", "float64")
        if not is_float and spelling.are_plain_words(texts):
            return Values(cells, texts)
        keys, problems = spelling.canonical_words(texts), {}
        marked = np.full(len(texts), is_float)
        if has_bytes(texts, b"-+.,:/ '\xc2\xe2"):
            marked |= matching(texts, _MARKED)
        if marked.any():
            own = dataclasses.replace(cells, texts=keys.filter(marked))
            parsed, instants = self.parse_numbers(own), self.parse_times(own.texts)
            is_instant = ~np.isnan(instants.seconds)
            spelled = times.canonical(instants.seconds[is_instant])
            keys = replaced(keys, marked, replaced(numbers.canonical(parsed), is_instant, spelled))
            found = {_rounded_id(): numbers.rounded(own, parsed)} if reading.ids else {}
            if reading.strict:
                found[_ambiguous_number()] = parsed.ambiguous
                found[_ambiguous_date()] = instants.ambiguous
            for why, bad in found.items():
                problems[why] = marked.copy()
                problems[why][marked] = bad
        keys = _emptied(keys, spelling.among(texts, MISSING))
        keys = spelling.as_truths(keys) if reading.truths else keys
        verbatim = spelling.among(texts, reading.verbatim)
        return Values(cells, replaced(keys, verbatim, texts.filter(verbatim)), None, problems)

    def _placeholders(self, texts: pa.Array) -> np.ndarray | None:
        if not self.reading.placeholders_have_ids:
            return None
        words = pa.array(self.reading.placeholders, texts.type)
        return pc.index_in(pc.utf8_lower(texts), words).fill_null(-1).to_numpy()

    def _missing(self, texts: pa.Array, values: np.ndarray) -> np.ndarray:
        missing = np.isnan(values)
        words = [word.lower() for word in (*MISSING, *self.reading.placeholders)]
        missing[missing] = spelling.among(pc.utf8_lower(texts.filter(missing)), words)
        return missing

    def _expect_one_entry_a_row(self, block: int, cells: Cells) -> None:
        rows = cells.entry_rows()
        for row in rows[1:][rows[1:] == rows[:-1]] if cells.weights is None else ():
            name = self.dataset.names[self.column]
            raise self.dataset.error(block, row, f"has a list as its {name}; expected one value")


def split_times(dataset: Dataset, column: str) -> Iterator[np.ndarray]:
    """For each block, the time of each row: its number, or else its instant in seconds."""
    reader = ColumnReader(dataset, column, Reading(decimal="."))
    are_numbers = None
    for block, (span, cells) in enumerate(zip(dataset.spans, reader.blocks(), strict=True)):
        cells = cells.dense(span.stop - span.start)
        values = reader.parse_numbers(cells).values
        if are_numbers is None:
            are_numbers = 2 * np.isfinite(values[cells.codes]).sum() > len(cells.codes)
        if not are_numbers:
            values, ambiguous = reader.parse_times(cells.texts)
            dataset.refuse(block, column, cells, ambiguous, _ambiguous_date())
        expected = "expected a number, or a date like 2024-01-31 09:30"
        dataset.refuse(block, column, cells, np.isnan(values), expected)
        yield values[cells.codes]


def _emptied(keys: pa.Array, missing: np.ndarray) -> pa.Array:
    missing = missing & ~blank(keys)
    return replaced(keys, missing, [""] * int(missing.sum()))


def _or_else_categories() -> str:
    return f" (in training, {option('categorical')} or {option('multi')} reads a column as text)"


def _ambiguous_number() -> str:
    return (
        "the mark may be a decimal mark or a thousands separator. Name the file's decimal mark "
        f"with {option('decimal', '.')} or {option('decimal', ',')}"
    )


def _assumed_decimal() -> str:
    return (
        "training had only numbers like 8.123, and took the point for a decimal point. If it was, "
        f"give {option('decimal', '.')}; if not, train again with {option('decimal', ',')}"
    )


def _ambiguous_date() -> str:
    return (
        "the order of day and month is ambiguous. Name it with "
        f"{option('date_order', 'dmy')} or {option('date_order', 'mdy')}"
    )


def _rounded_id() -> str:
    return (
        "a float has rounded this id. Save the column as text or integers (in training, "
        f"{option('numeric')} reads it as amounts)"
    )

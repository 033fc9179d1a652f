"""Summarises a sample of one column, for inferring its type and building its fields."""

from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from fastrec.data.io.cells import MISSING_TOKENS, Cells
from fastrec.data.parsing import categories, numbers
from fastrec.data.parsing.column import ColumnParser
from fastrec.data.utils.strings import is_in, matches

MAJORITY_SHARE = 0.9  # what "mostly" means here
MAX_BOOLEAN_SPELLINGS = 8  # such as true, True, 1 and 1.0


class GroupedTargets(NamedTuple):
    """Sampled numbers with their targets: `targets[i]` belongs to `values[codes[i]]`."""

    values: np.ndarray  # distinct and sorted
    codes: np.ndarray
    targets: np.ndarray


class ColumnProfile:
    """A column's sampled cells. Every mask here has an element for each of the distinct `texts`."""

    def __init__(self, parser: ColumnParser, sample: Cells, row_targets: np.ndarray) -> None:
        self.parser = parser
        self.key, self.rules = parser.column, parser.rules
        self.sample, self.texts = sample, sample.texts
        self.targets = row_targets[sample.entry_rows()]  # for each sampled entry
        self.counts = sample.text_counts()
        self.is_present = ~is_in(self.texts, MISSING_TOKENS)
        self.numbers = parser.parse_numbers(sample)
        self.is_number = np.isfinite(self.numbers.values)

    def is_mostly(self, mask: np.ndarray) -> bool:
        """Tells whether the marked texts are nearly all present cells, or distinct texts."""
        if not mask.any():
            return False
        share_of_cells = self.counts[mask].sum() / self.counts[self.is_present].sum()
        share_of_texts = mask.sum() / self.is_present.sum()
        return max(share_of_cells, share_of_texts) >= MAJORITY_SHARE

    def recurring_share(self, mask: np.ndarray) -> float:
        """Returns, of the cells with a marked text, the share whose text occurs more than once."""
        return self.counts[mask & (self.counts > 1)].sum() / max(1, self.counts[mask].sum())

    def is_boolean(self) -> bool:
        """Tells whether the column has true and false, and nothing else."""
        if self.is_present.sum() > MAX_BOOLEAN_SPELLINGS:
            return False
        words = pc.unique(pc.utf8_lower(numbers.canonical(self.numbers).filter(self.is_present)))
        if matches(words, "^[a-z]$").sum() > 2:  # t, f, y and n together are categories
            return False
        return set(categories.normalise_booleans(words).to_pylist()) == {"false", "true"}

    def targets_by_number(self) -> GroupedTargets:
        """Groups the targets of the cells that are numbers by their value."""
        value_of_text = np.zeros(len(self.texts), np.int64)
        values, inverse = np.unique(self.numbers.values[self.is_number], return_inverse=True)
        value_of_text[self.is_number] = inverse
        entries = self.is_number[self.sample.codes]
        codes = value_of_text[self.sample.codes[entries]]
        return GroupedTargets(values, codes, self.targets[entries])

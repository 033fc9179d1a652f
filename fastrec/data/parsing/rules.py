"""The rules by which a column is parsed.

The attributes' names are keys in a saved model. This module can be imported without Arrow.
"""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class ParseRules:
    """How a column's text becomes values. Training infers the rules, and scoring follows them."""

    content: Literal["text", "numbers", "times", "avazu hours"] = "text"
    separator: str | None = None  # between the values of a list; None if the cells are not lists
    # How the training data wrote numbers and dates. Each is empty if the data did not show it.
    decimal: str = ""
    thousands: str = ""
    date_order: str = ""
    # Every number was like 8.123, and the point was taken as decimal. A later 8123 is an error.
    assumed_decimal: bool = False
    placeholders: list[str] = field(default_factory=list)  # words like "unknown" among numbers
    placeholders_have_ids: bool = False  # otherwise they count as missing values
    truths: bool = False  # the column is boolean, so yes, t and 1 all mean true
    verbatim: list[str] = field(default_factory=list)  # texts that are exempt from normalisation
    ids: bool = False  # the numbers are identifiers, so one that a float has rounded is an error
    # Training saw only numbers or dates. An ambiguous one is then an error, and so is a word among
    # numbers; otherwise each is a category like any other.
    strict: bool = False
    spelling: int = 2  # the format version whose rules normalise a category


@dataclass(frozen=True)
class Label:
    """How the label column is parsed, and the statistics of the training targets."""

    column: str
    task: str  # clicks or ratings
    mean: float = 0.0
    spread: float = 1.0  # the standard deviation
    classes: list[str] | None = None  # the negative and positive class, if they have unusual names
    reading: ParseRules = field(default_factory=lambda: ParseRules("numbers", decimal="."))


@dataclass(frozen=True)
class WeightColumn:
    """The column that holds each row's weight, and how it is parsed."""

    column: str
    reading: ParseRules = field(default_factory=lambda: ParseRules("numbers", decimal="."))

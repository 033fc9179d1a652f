"""A table as ids and targets, in its three parts."""

from dataclasses import dataclass, field

import numpy as np

from fastrec.data.fields import Encoding
from fastrec.data.rows import AnyRows


@dataclass(frozen=True)
class ClickData:
    description: str
    encoding: Encoding
    widths: list[int]  # each field's number of columns among the ids
    train: AnyRows
    validation: AnyRows
    test: AnyRows
    columns: dict[str, str] = field(default_factory=dict)  # how each was treated
    notes: list[str] = field(default_factory=list)
    before: list[np.ndarray] = field(default_factory=list)  # see `vocabulary.learn`

    @property
    def sizes(self) -> list[int]:
        return self.encoding.sizes

"""How columns become ids and targets. This is the part of the data that a saved model holds."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

import numpy as np

# Every field's first ids. A value that training saw just once counts as unseen, which it would be
# but for its own row: so the unseen id is trained on cases like those that it will meet.
UNSEEN, RARE, EMPTY, FIRST_VALUE = range(4)
CYCLES = {"hour of day": 24, "day of week": 7}


def pack(texts: Any) -> tuple[np.ndarray, np.ndarray]:
    """An Arrow array of large strings as its bytes, and where each string starts in them."""
    _, offsets, text = texts.buffers()
    if not len(texts):
        return np.zeros(0, np.uint8), np.zeros(1, np.int64)
    starts = np.frombuffer(offsets, np.int64)[texts.offset :][: len(texts) + 1]
    return np.frombuffer(text or b"", np.uint8)[starts[0] : starts[-1]], starts - starts[0]


def unpack(text: np.ndarray, offsets: np.ndarray) -> Any:
    import pyarrow as pa  # synthetic rows train without it

    return pa.LargeStringArray.from_buffers(len(offsets) - 1, *map(pa.py_buffer, (offsets, text)))


@dataclass(frozen=True)
class Known:
    """The values that training has seen: packed, with each one's id and how often it came."""

    text: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint8))
    offsets: np.ndarray = field(default_factory=lambda: np.zeros(1, np.int64))
    ids: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))
    counts: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))


@dataclass(frozen=True)
class Field:
    """`kind` is categorical, multi (a list in each cell), entries (libFM), numeric, or a cycle."""

    column: str
    kind: str
    edges: list[float] = field(default_factory=list)  # between a numeric field's buckets
    known: Known = field(default_factory=Known)

    @property
    def size(self) -> int:
        if self.kind == "numeric":
            return FIRST_VALUE + len(self.edges) + 1
        return int(self.known.ids.max(initial=EMPTY)) + 1 + CYCLES.get(self.kind, 0)

    @property
    def wide(self) -> bool:
        return self.kind in ("multi", "entries")

    def describe(self) -> str:
        count, rare = self.size - FIRST_VALUE, int((self.known.ids == RARE).sum())
        if self.kind == "numeric":
            return f"numeric, {count} buckets"
        if self.kind in CYCLES:
            return self.kind
        kind = {"multi": "lists of categories", "entries": "weighted ids"}.get(self.kind, self.kind)
        return f"{kind}, {count:,} values" + (f" and {rare:,} rare ones" if rare else "")


@dataclass(frozen=True)
class Encoding:
    label: str
    task: str  # clicks or ratings
    fields: list[Field]
    mean: float = 0.0  # of the training labels
    spread: float = 1.0
    cuts: list[int] | None = None  # between the fields of a libFM file

    @property
    def sizes(self) -> list[int]:
        return [field.size for field in self.fields]

    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """As JSON, and arrays."""
        fields = [{"column": f.column, "kind": f.kind, "edges": f.edges} for f in self.fields]
        arrays = {
            f"{number}.{name}": array
            for number, field in enumerate(self.fields)
            for name, array in vars(field.known).items()
        }
        return vars(self) | {"fields": fields}, arrays

    @classmethod
    def restored(cls, config: dict[str, Any], arrays: dict[str, np.ndarray]) -> "Encoding":
        fields = []
        for number, own in enumerate(config["fields"]):
            known = Known(*(arrays[f"{number}.{part.name}"] for part in dataclasses.fields(Known)))
            unpack(known.text, known.offsets).validate(full=True)
            fields.append(Field(**own, known=known))
        return dataclasses.replace(cls(**config), fields=fields)

"""Each model's default settings, and those of a run."""

import dataclasses
import io
import math
import os
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from fastrec.data.options import DATE_ORDERS, DECIMAL_MARKS


class SettingError(ValueError):
    """An option has a value that it cannot take."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    learning_rate: float = 2e-3
    batch_size: int = 256  # of all processes together
    epochs: int = 20  # at most
    patience: int = 2  # epochs without a better validation loss before training stops


@dataclass(frozen=True, kw_only=True)
class FmSettings(Settings):
    dim: int = 16
    weight_decay: float = 0.3  # decoupled, as in AdamW


@dataclass(frozen=True, kw_only=True)
class FfmSettings(FmSettings):
    dim: int = 4


@dataclass(frozen=True, kw_only=True)
class DeepFmSettings(FmSettings):
    hidden: tuple[int, ...] = (128, 128)
    dropout: float = 0.3


@dataclass(frozen=True, kw_only=True)
class PnnSettings(DeepFmSettings):
    product: str = "inner"
    # The inner product term's first size, against the layer's own. At 1 it learns strong
    # interactions sooner, but on real ratings it overfits before the other terms have learned.
    inner_scale: float = 0.1


@dataclass(frozen=True, kw_only=True)
class DeepConnSettings(Settings):
    variant: str = "full"
    biases: bool = True  # blend with user and item biases, which the paper lacks
    length: int = 500  # of a document, in tokens
    dim: int = 300  # of word vectors that are trained here
    train_vectors: bool = False
    filters: int = 100
    window: int = 3
    latent: int = 50
    dropout: float = 0.5
    batch_size: int = 128
    epochs: int = 30


SETTINGS: dict[str, type[Settings]] = {
    "pnn": PnnSettings,
    "deepconn": DeepConnSettings,
    "fm": FmSettings,
    "ffm": FfmSettings,
    "deepfm": DeepFmSettings,
}
TITLES = {"pnn": "PNN", "deepconn": "DeepCoNN", "fm": "FM", "ffm": "FFM", "deepfm": "DeepFM"}


@dataclass(frozen=True)
class Place:
    """Where a run happens and is kept. None of this changes what it computes."""

    out: str | os.PathLike | None = None
    overwrite: bool = False
    resume: bool = False
    start: str | os.PathLike | None = None  # a saved model to go on from, with new data
    save_every: float = 300  # seconds, besides after each epoch
    device: str = "cpu"


_COUNTS = "batch_size epochs patience length min_count seeds"
WIDEST = 2**16  # of any layer
_RANGES: dict[str, Any] = dict.fromkeys(_COUNTS.split(), (int, 1, 2**31)) | {
    **dict.fromkeys(["filters", "window", "latent"], (int, 1, WIDEST)),
    "dim": (int, 1, 4096),
    "seed": (int, 0, 2**31),
    "dropout": (float, 0, 1),
    "test_share": (float, 0, 0.99),
    "validation_share": (float, 0, 0.99),
    **dict.fromkeys(
        ["learning_rate", "weight_decay", "inner_scale", "save_every"], (float, 0, math.inf)
    ),
}
_CHOICES = {
    "task": ("clicks", "ratings"),
    "split": ("random", "time", "end"),
    "decimal": DECIMAL_MARKS,
    "date_order": DATE_ORDERS,
}


def batch_size(rows: int) -> int:
    """Large batches are quicker, as long as an epoch keeps some hundreds of steps."""
    return min(4096, max(Settings.batch_size, 1 << (rows // 1000).bit_length()))


def _is_width(value: Any) -> bool:
    return isinstance(value, Integral) and 0 < int(value) <= WIDEST


def _is_encoding(name: Any) -> bool:
    try:
        io.TextIOWrapper(io.BytesIO(), name)
    except (LookupError, TypeError, ValueError):
        return False
    return True


def check(options: dict[str, Any]) -> None:
    for name, value in options.items():
        if name in _CHOICES and value not in _CHOICES[name]:
            choices = " or ".join(map(repr, _CHOICES[name]))
            raise SettingError(f"{name} is {value!r}; expected {choices}")
        if name == "encoding" and not _is_encoding(value):
            raise SettingError(f"encoding is {value!r}; expected one like utf-16 or cp1252")
        if name == "list_separator" and not (isinstance(value, str) and value):
            raise SettingError(f"list_separator is {value!r}; expected one or more characters")
        if name == "hidden" and not (isinstance(value, Iterable) and all(map(_is_width, value))):
            raise SettingError(f"hidden is {value!r}; expected widths from 1 to {WIDEST}")
        if name in _RANGES:
            kind, low, high = _RANGES[name]
            if not isinstance(value, kind | int) or not low <= value <= high:
                what = "a whole number" if kind is int else "a number"
                raise SettingError(f"{name} is {value!r}; expected {what} from {low} to {high}")


def names(*kinds: type) -> list[str]:
    return [field.name for kind in kinds for field in dataclasses.fields(kind)]


def pick(kind: Any, options: dict[str, Any]) -> Any:
    """The dataclass `kind`, with those of the options that are its own."""
    return kind(**{name: options[name] for name in names(kind) if name in options})

"""How an option is declared, and how a caller's values are checked against the declarations.

The command line's flags and help, the validation, the stored options and the rules on resuming are
all derived from `Option`. The declarations themselves are in `settings` and `registry`.
"""

import dataclasses
import enum
import os
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Literal

import numpy as np

from fastrec.data.messages import spell_option

Group = Literal["Files", "Data", "Model", "Training", "Saving"]  # the sections of --help, in order
StrPath = str | os.PathLike
Widths = tuple[int, ...]  # of layers


class SettingError(ValueError):
    """An option has a value that it cannot take."""


class Scope(enum.Enum):
    """What an option belongs to. This decides whether it is stored, and when it may change.

    =========  ==========  ===========  ======================
    Scope      Stored      On resuming  On a warm start
    =========  ==========  ===========  ======================
    MODEL      yes         fixed        fixed
    TUNING     yes         fixed        inherited unless given
    DATASET    yes         fixed        not inherited
    STOPPING   yes         may change   not inherited
    CALL       no          may change   not inherited
    =========  ==========  ===========  ======================
    """

    MODEL = enum.auto()
    TUNING = enum.auto()
    DATASET = enum.auto()
    STOPPING = enum.auto()
    CALL = enum.auto()


@dataclass(frozen=True)
class When:
    """A condition on another option: that it has one of `values`, or any value if none is named."""

    name: str
    values: tuple[Any, ...] = ()

    def describe(self, options: Mapping[str, Any]) -> str | None:
        """Words the condition if it holds, as in "with --product outer"."""
        value = options.get(self.name)
        if not self.values:
            return None if value is None else f"with {spell_option(self.name)}"
        if value not in self.values:
            return None
        return (
            f"without {spell_option(self.name)}"
            if value is None
            else f"with {spell_option(self.name, value)}"
        )


@dataclass(frozen=True)
class Option:
    """One option of `train`, and one flag of `fastrec train`."""

    name: str
    type: Any  # bool, int, float, str, list[str], StrPath, Widths, or a Literal of the choices
    help: str
    group: Group = "Model"
    scope: Scope = Scope.MODEL
    default: Any = None
    automatic: str | None = None  # describes a default that depends on the data
    range: tuple[float, float] | None = None  # inclusive; for a number, or for each of some widths
    convert: Callable[[str, Any], Any] | None = None  # checks a value further, and normalises it
    aliases: tuple[str, ...] = ()
    needs_data: bool = False  # is refused with synthetic data
    is_input: bool = False  # names files that the run reads, and so must never replace
    no_effect: tuple[When, ...] = ()  # if one of these holds, the user is told so

    def parse(self, value: Any) -> Any:
        """Returns the value in its normal form, or raises `SettingError`."""
        if isinstance(value, np.generic):
            value = value.item()
        if typing.get_origin(self.type) is Literal and value not in typing.get_args(self.type):
            raise self._refusal(value, " or ".join(map(repr, typing.get_args(self.type))))
        if self.type is bool and value not in (True, False):
            raise self._refusal(value, "True or False")
        if self.range is not None:
            value = self._within_range(value, *self.range)
        return self.convert(self.name, value) if self.convert else value

    def _within_range(self, value: Any, low: float, high: float) -> Any:
        if self.type == Widths:
            widths = list(value) if isinstance(value, Iterable) else [value]
            if not all(isinstance(x, Integral) and low <= int(x) <= high for x in widths):
                raise self._refusal(value, f"widths from {low} to {high}")
            return [int(width) for width in widths]
        if not isinstance(value, self.type | int) or not low <= value <= high:
            number = "a whole number" if self.type is int else "a number"
            raise self._refusal(value, f"{number} from {low} to {high}")
        return value

    def _refusal(self, value: Any, expected: str) -> SettingError:
        name = spell_option(self.name).removesuffix("=")
        return SettingError(f"{name} is {value!r}; expected {expected}")


def setting(default: Any, help: str, **rest: Any) -> Any:
    """Declares a dataclass field as an option. `rest` are further members of `Option`.

    The option has the field's name and type. A subclass that assigns the field a plain value
    changes only the default.
    """
    return dataclasses.field(default=default, metadata={"option": {"help": help, **rest}})


def options_of(settings_class: type) -> tuple[Option, ...]:
    """Returns the options that a dataclass and its bases declare with `setting`."""
    options: dict[str, Option] = {}
    for base in filter(dataclasses.is_dataclass, reversed(settings_class.__mro__)):
        types = typing.get_type_hints(base)
        for field in dataclasses.fields(base):
            if declared := field.metadata.get("option"):
                default = None if "automatic" in declared else field.default
                members = {"type": types[field.name], "default": default} | declared
                options[field.name] = Option(field.name, **members)
            elif field.name in options:
                inherited = options[field.name]
                options[field.name] = dataclasses.replace(
                    inherited, default=field.default, automatic=None
                )
            else:
                raise TypeError(f"{base.__name__}.{field.name} must be declared with setting()")
    return tuple(options.values())


def parse_options(
    owner: str, declared: Sequence[Option], given: Mapping[str, Any]
) -> dict[str, Any]:
    """Checks the options that `owner` was given, and returns them under their declared names.

    A value of None counts as not given. An undeclared option raises `TypeError`, as an unknown
    keyword argument does.
    """
    by_name = {name: option for option in declared for name in (option.name, *option.aliases)}
    parsed: dict[str, Any] = {}
    for name, value in given.items():
        if value is None:
            continue
        if name not in by_name:
            known = ", ".join(option.name for option in declared)
            raise TypeError(f"{owner} has no option {name!r}; it has {known}")
        option = by_name[name]
        if option.name in parsed:
            alias = next(alias for alias in option.aliases if alias in given)
            raise SettingError(f"{alias} is another name for {option.name}; give only one of them")
        parsed[option.name] = option.parse(value)
    return parsed


def from_options[Dataclass](cls: type[Dataclass], options: Mapping[str, Any]) -> Dataclass:
    """Builds a dataclass from those of the options that are its fields."""
    names = [field.name for field in dataclasses.fields(cls)]  # type: ignore[arg-type]
    return cls(**{name: options[name] for name in names if name in options})

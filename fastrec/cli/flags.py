"""Derives command-line flags from the declarations of options."""

import inspect
import typing
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from fastrec.data import messages
from fastrec.train.options import Group, Option, Scope, StrPath, Widths


def with_flags[Command: Callable[..., None]](
    options: Iterable[Option],
) -> Callable[[Command], Command]:
    """Gives a command a flag for each option. Their values go to its `**options`.

    A flag that is not given is None, so that a checkpoint's value can take its place.
    """
    groups = typing.get_args(Group)
    flags = [_parameter(x) for x in sorted(options, key=lambda x: groups.index(x.group))]

    def decorate(command: Command) -> Command:
        # Typer reads a command's parameters from its signature and its annotations.
        own = inspect.signature(command).parameters.values()
        parameters = [p for p in own if p.kind is not p.VAR_KEYWORD] + flags
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {p.name: p.annotation for p in parameters}
        return command

    return decorate


def _parameter(option: Option) -> inspect.Parameter:
    value_type, callback = option.type, None
    if option.type == StrPath:
        value_type = Path
    elif option.type == Widths:
        value_type, callback = str, _parse_widths
    info = typer.Option(
        *_flag_names(option),
        help=option.help + _default_note(option),
        show_default=False,
        rich_help_panel=option.group,
        callback=callback,
    )
    annotation = Annotated[value_type | None, info]  # type: ignore[valid-type]
    kind = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(option.name, kind, default=None, annotation=annotation)


def _flag_names(option: Option) -> list[str]:
    with messages.on_command_line():
        flags = [messages.spell_option(name) for name in (option.name, *option.aliases)]
    if option.type is bool and option.scope is not Scope.CALL:
        # A stored value may be true, so there must be a way to say false.
        return [f"{flag}/--no-{flag.removeprefix('--')}" for flag in flags]
    return flags


def _default_note(option: Option) -> str:
    """Words the default for the help. Typer cannot show it, since it is told that it is None."""
    default: Any = option.automatic or option.default
    if default is None or default is False:
        return ""
    if default is True:
        default = "on"
    elif isinstance(default, tuple):
        default = ",".join(map(str, default))
    return f" Default: {default}."


def _parse_widths(text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    parts = text.replace(",", " ").split()
    if not parts or not all(part.isdecimal() and int(part) > 0 for part in parts):
        raise typer.BadParameter(f"{text!r}; expected widths like 400,400")
    return tuple(map(int, parts))

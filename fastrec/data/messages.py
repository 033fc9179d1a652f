"""Wording that notes and error messages share."""

import contextlib
import contextvars
from collections.abc import Iterator

_ON_COMMAND_LINE = contextvars.ContextVar("on_command_line", default=False)
_RENAMED_FLAGS = {"start": "from"}  # `from` is a keyword in Python


@contextlib.contextmanager
def on_command_line() -> Iterator[None]:
    """Makes `spell_option` spell options as command-line flags, within the `with` block."""
    token = _ON_COMMAND_LINE.set(True)
    try:
        yield
    finally:
        _ON_COMMAND_LINE.reset(token)


def spell_option(name: str, value: object = None) -> str:
    """Formats an option, and its value if given, as the user would write it.

    >>> spell_option("min_count"), spell_option("task", "ratings"), spell_option("resume", True)
    ('min_count=', "task='ratings'", 'resume=True')
    >>> with on_command_line():
    ...     spell_option("min_count"), spell_option("task", "ratings"), spell_option("resume", True)
    ('--min-count', '--task ratings', '--resume')
    """
    if not _ON_COMMAND_LINE.get():
        return f"{name}=" if value is None else f"{name}={value!r}"
    flag = "--" + _RENAMED_FLAGS.get(name, name).replace("_", "-")
    return flag if value is None or value is True else f"{flag} {value}"


def plural(count: int, noun: str) -> str:
    """Formats a count with its noun.

    >>> plural(1, "value"), plural(1200, "row")
    ('1 value', '1,200 rows')
    """
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"

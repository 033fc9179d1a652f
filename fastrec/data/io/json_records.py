"""JSON Lines, and a JSON array of objects. Both are read an object at a time."""

import json
import re
from collections.abc import Iterator
from typing import Any

from fastrec.data import DataError
from fastrec.data.io.text import LONGEST_LINE, Text

_START = re.compile(r"\s*(?:(\[)\s*[{\]]|\{)")
_GAP = re.compile(r"[\s,]*").match


def is_json(text: Text) -> bool:
    return bool(_START.match("".join(text.head)))


def is_array(text: Text) -> bool:
    return "".join(text.head).lstrip().startswith("[")


def read_records(text: Text, numbers_as_text: bool) -> Iterator[tuple[list[int], list[Any]]]:
    """Pieces of the file's objects, each with the line that it starts on."""
    as_text: dict[str, Any] = {"parse_int": str, "parse_float": str} if numbers_as_text else {}
    decode = json.JSONDecoder(**as_text).raw_decode
    in_array, content = is_array(text), text.read()
    if in_array:
        content = content.replace("[", " ", 1)
    line = 1
    while True:
        lines, records, counted, end = [], [], 0, 0
        while (start := _GAP(content, end).end()) < len(content):  # type: ignore[union-attr]
            line += content.count("\n", counted, start)
            counted = start
            try:
                record, end = decode(content, start)
            except (ValueError, RecursionError):
                break  # the object may go on in the next piece
            if type(record) is not dict:
                break
            lines.append(line)
            records.append(record)
        line += content.count("\n", counted, start)
        yield lines, records
        rest = content[start:]
        more = text.read() if records or len(rest) < LONGEST_LINE else ""
        if more:
            content = rest + more
        elif rest.strip() == ("]" if in_array else ""):
            return
        elif rest:
            found = rest[:60].partition("\n")[0]
            raise text.error(line, f"is not one JSON object: {found!r}")
        else:
            raise DataError(f"{text.path} is cut off: its JSON array is never closed")

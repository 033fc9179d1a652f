"""Reads JSON Lines, and a JSON array of objects. Both are streamed an object at a time."""

import dataclasses
import json
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastrec.data import DataError
from fastrec.data.io.cells import Block
from fastrec.data.io.text import MAX_LINE_CHARS, TextReader
from fastrec.data.io.typed import CellConverter, records_to_columns

_START = re.compile(r"\s*(?:\[\s*[{\]]|\{)")
_BETWEEN_OBJECTS = re.compile(r"[\s,]*")


def is_json(text: TextReader) -> bool:
    return bool(_START.match("".join(text.head)))


def read_json(text: TextReader, converter: CellConverter) -> Iterator[Block]:
    """Yields a block for each chunk of the file, with a column for each key."""
    is_array = "".join(text.head).lstrip().startswith("[")
    first_object = 1
    for line_numbers, records in _decode_records(text, is_array, converter.nested_as_text):
        try:
            columns = converter.to_cells(records_to_columns(records))
        except RecursionError:
            raise DataError(f"{text.path} has objects or lists nested too deeply") from None
        for key, cells in columns.items():
            if cells.declared_type == "string":  # JSON has no column types, and may quote numbers
                columns[key] = dataclasses.replace(cells, declared_type="")
        if is_array:  # which may all be on one line
            yield Block(f"{text.path}: object", first_object + np.arange(len(records)), columns)
        else:
            yield Block(f"{text.path}: line", np.array(line_numbers), columns)
        first_object += len(records)


def _decode_records(
    text: TextReader, is_array: bool, numbers_as_text: bool
) -> Iterator[tuple[list[int], list[Any]]]:
    """Yields, for each chunk, the line that each of its objects starts on, and the objects."""
    hooks: dict[str, Any] = {"parse_int": str, "parse_float": str} if numbers_as_text else {}
    decode = json.JSONDecoder(**hooks).raw_decode
    skip_gap = _BETWEEN_OBJECTS.match
    chunk = text.read()
    if is_array:
        chunk = chunk.replace("[", " ", 1)
    line_number = 1
    while True:
        line_numbers, records = [], []
        start = end = 0  # of the latest object in the chunk
        while True:
            previous_start = start
            start = skip_gap(chunk, end).end()  # type: ignore[union-attr]
            line_number += chunk.count("\n", previous_start, start)
            try:
                record, end = decode(chunk, start)
            except (ValueError, RecursionError):
                break  # the chunk has ended, perhaps in the middle of an object
            if type(record) is not dict:
                break
            line_numbers.append(line_number)
            records.append(record)
        yield line_numbers, records
        rest = chunk[start:]
        more = text.read() if records or len(rest) < MAX_LINE_CHARS else ""
        if more:
            chunk = rest + more
        elif rest.strip() == ("]" if is_array else ""):
            return
        elif rest:
            excerpt = rest[:60].partition("\n")[0]
            raise text.line_error(line_number, f"is not one JSON object: {excerpt!r}")
        else:
            raise DataError(f"{text.path} is cut off: its JSON array is never closed")

"""libFM's `label id:value ...` and libFFM's `label field:id:value ...`, as a column a field."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastrec.data.cells import Block, Cells, matching
from fastrec.data.numbers import NUMBER, numbers
from fastrec.data.text import PIECE, Text

_ENTRY = rf"^(?:(?P<field>\d{{1,9}}):)?(?P<id>\d{{1,18}}):(?P<value>{NUMBER})$"
_LINE = re.compile(rf"(?:{NUMBER}\s+)?\d+:(\d+:)?[-+\d.,eE]+(?:\s+\S+:\S+)*")
MOST_FIELDS = 200


def libfm_kind(lines: list[str]) -> str | None:
    """`libfm` or `libffm`, if most of these lines look like it."""
    bare = (line.partition("#")[0].strip() for line in lines)
    filled = [line for line in bare if ":" in line or len(line.split()) > 1]
    found = [match for line in filled if (match := _LINE.fullmatch(line))]
    if 2 * len(found) <= len(filled):
        return None
    return "libffm" if found[0][1] else "libfm"


class LibfmReader:
    """A libFM file names no fields, so they are ranges of ids: `cuts` has the first id of each but
    the first. Unless given, they are found from the start of the file."""

    def __init__(self, text: Text, kind: str, cuts: list[int] | None) -> None:
        self.text, self.kind, self.cuts = text, kind, cuts

    def __iter__(self) -> Iterator[Block]:
        for first, piece in self.text.pieces(PIECE // 4):
            bare = pc.replace_substring_regex(pa.array(piece.split("\n")), "#.*", "")
            bare = pc.utf8_trim_whitespace(bare)
            if (filled := pc.binary_length(bare).to_numpy() > 0).any():
                words = pc.utf8_split_whitespace(bare.filter(filled))
                yield self._block(first + np.flatnonzero(filled), words)

    def _block(self, lines: np.ndarray, words: pa.ListArray) -> Block:
        firsts = pc.list_element(words, 0)
        labelled = ~matching(firsts, ":")
        columns = {"label": Cells.of(pc.if_else(labelled, firsts, ""))} if labelled.any() else {}
        entry = np.ones(len(words.values), bool)
        entry[words.offsets.to_numpy()[:-1][labelled]] = False
        rows = pc.list_parent_indices(words).to_numpy()[entry]
        fields, ids, weights = self._parse(Cells.of(words.values.filter(entry)), lines[rows])
        if fields is None:
            self.cuts = _find_cuts(rows, ids) if self.cuts is None else self.cuts
            fields = np.searchsorted(self.cuts, ids, side="right")
        order = np.argsort(fields, kind="stable")
        present, starts = np.unique(fields[order], return_index=True)
        for field, own in zip(present, np.split(order, starts[1:]), strict=False):
            coded = pa.array(ids[own]).dictionary_encode()
            texts, codes = coded.dictionary.cast(pa.large_string()), coded.indices.to_numpy()
            columns[f"field {field}"] = Cells(texts, codes, rows[own], weights[own])
        return Block(lines, columns)

    def _parse(
        self, entries: Cells, lines: np.ndarray
    ) -> tuple[np.ndarray | None, np.ndarray, np.ndarray]:
        parts, fielded = pc.extract_regex(entries.texts, _ENTRY), self.kind == "libffm"
        field, id_, value = (part.fill_null("") for part in parts.flatten())
        weights = numbers(value)[0]
        bad = ~(np.abs(weights) < 1e30) | (matching(field, ".") != fielded)
        for at in np.flatnonzero(bad[entries.codes])[:1]:
            found = entries.texts[entries.codes[at]].as_py()
            form = "field:id:value" if fielded else "id:value"
            raise self.text.error(lines[at], f"has the entry {found[:40]!r}; expected {form}")

        def whole(texts: pa.Array) -> np.ndarray:
            return texts.cast(pa.int64()).to_numpy()[entries.codes]

        weights = weights.astype(np.float32)[entries.codes]
        return whole(field) if fielded else None, whole(id_), weights


def _find_cuts(rows: np.ndarray, ids: np.ndarray) -> list[int]:
    """The fewest cuts that part every two ids of a row, as one-hot columns would be parted.

    If that takes far more fields than a row has entries, the ids are a bag, and one field.
    """
    order = np.lexsort((ids, rows))
    rows, ids = rows[order], ids[order]
    pairs = (rows[1:] == rows[:-1]) & (ids[1:] > ids[:-1])
    low, high = ids[:-1][pairs], ids[1:][pairs]
    cuts: list[int] = []
    while len(high):
        cuts.append(int(high.min()))
        if len(cuts) >= min(MOST_FIELDS, 2 * np.bincount(rows).max()):
            return []
        low, high = low[left := low >= cuts[-1]], high[left]
    return cuts

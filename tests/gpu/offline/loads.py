"""Finds the loads of float32 rows that are not vectorised."""

import math
import re
from pathlib import Path

from tests.gpu.offline.ir import parse, source_location, walk

VECTOR_FLOATS = 4  # A thread loads at most 16 bytes at once.


def narrow_loads(build):
    """Returns the source lines that load a tile of rows in smaller pieces than its size allows."""
    ttgir, widths = build.asm["ttgir"], _narrowest_loads(build.asm["ptx"])
    threads = 32 * build.metadata.num_warps
    narrow = set()
    for instruction in (x for x in walk(parse(ttgir)) if x.name == "tt.load"):
        tile = re.search(r"tensor<(\d+(?:x\d+)+)x!tt\.ptr<f32>", instruction.text)
        if tile is None:
            continue
        shape = [int(side) for side in tile[1].split("x")]
        possible = min(VECTOR_FLOATS, shape[-1], math.prod(shape) // threads)
        file, line, column = source_location(instruction, ttgir)
        if widths[Path(file).name, line, column] < possible:
            narrow.add(f"{Path(file).name}:{line}")
    return sorted(narrow)


def _narrowest_loads(ptx):
    """Returns the floats that the narrowest instruction loads, by its file, line and column."""
    files = {n: Path(path).name for n, path in re.findall(r'\.file\s+(\d+) "([^"]+)"', ptx)}
    widths, location, in_asm = {}, None, False
    for line in ptx.splitlines():
        if "inline asm" in line:  # LLVM may count the lines of assembly as further source lines.
            in_asm = "begin" in line
        elif not in_asm and (found := re.match(r"\s*\.loc\s+(\d+) (\d+) (\d+)", line)):
            location = files[found[1]], int(found[2]), int(found[3])
        elif found := re.search(r"ld\.global\S*?(?:\.v(\d))?\.[bfu](\d+)\s", line):
            floats = int(found[1] or 1) * int(found[2]) // 32
            widths[location] = min(floats, widths.get(location, floats))
    return widths

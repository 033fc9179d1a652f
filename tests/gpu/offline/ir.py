"""Reads the text of Triton's IR as a tree of instructions."""

import re
from dataclasses import dataclass, field

_VALUE = r"%[\w.$-]+(?:#\d+)?"
_INSTRUCTION = re.compile(r'(?:(%[^=]*) = )?"?([a-z_]+\.[\w.]+)"?(.*)')
LOOPS = ("scf.for", "scf.while")


@dataclass
class Instruction:
    name: str
    results: list[str]
    text: str  # what follows the name on its first line
    regions: list[list["Instruction"]] = field(default_factory=list)

    @property
    def operands(self):
        return re.findall(_VALUE, self.text)

    @property
    def carried(self):
        """A loop's carried values, as pairs of the name in its body and the first value."""
        pairs = re.findall(rf"({_VALUE}) = ({_VALUE})", self.text)
        return pairs[1:] if self.name == "scf.for" else pairs  # The first is the loop's index.


def parse(text):
    """Returns the instructions at the top level."""
    stack = [[]]
    for line in map(str.strip, text.splitlines()):
        if line.startswith("}"):
            stack.pop()
        elif found := _INSTRUCTION.match(line):
            stack[-1].append(Instruction(found[2], _result_names(found[1] or ""), found[3]))
        elif line.startswith("^"):  # A block's arguments are listed as its results.
            stack[-1].append(Instruction("block", re.findall(_VALUE, line), ""))
        elif line.startswith("module"):
            stack[-1].append(Instruction("module", [], line))
        if line.endswith("{"):
            region = []
            stack[-1][-1].regions.append(region)
            stack.append(region)
    [top] = stack
    return top


def _result_names(text):
    """Spells out "%a:2" as "%a#0" and "%a#1"."""
    names = []
    for name, count in re.findall(rf"({_VALUE})(?::(\d+))?", text):
        names += [f"{name}#{index}" for index in range(int(count))] if count else [name]
    return names


def walk(instructions):
    """Yields the instructions and all that they contain, in the order of the text."""
    for instruction in instructions:
        yield instruction
        for region in instruction.regions:
            yield from walk(region)


def source_location(instruction, text):
    """Returns the file, line and column of an instruction of the IR `text`, in its own function."""
    location = instruction.text.rpartition(" loc(")[2]
    while not (found := re.match(r'"([^"]+)":(\d+):(\d+)', location)):
        alias = re.search(r"#loc\d*", location)[0]  # A call site names the callee first.
        location = re.search(rf"^{alias} = loc\((.*)", text, re.MULTILINE)[1]
    return found[1], int(found[2]), int(found[3])

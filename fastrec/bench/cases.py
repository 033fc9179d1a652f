"""Benchmark cases: an operation at one shape, from its workload or from the command line."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fastrec.bench.workload import Benchmark, Sizes, Workload, convert_inputs, random_inputs
from fastrec.bench.workloads import WORKLOADS

BENCHMARKS = {name: entry.benchmark for name, entry in WORKLOADS.items() if entry.benchmark}


class CaseError(ValueError):
    """The words given do not describe a case."""


@dataclass(frozen=True)
class Case:
    """One operation with a size for each of its axes."""

    op: str
    sizes: Sizes
    chosen: tuple[tuple[str, str], ...] = ()  # (name, value) of the choices that were given

    @property
    def workload(self) -> Workload:
        return WORKLOADS[self.op]

    @property
    def benchmark(self) -> Benchmark:
        return BENCHMARKS[self.op]

    @property
    def shape(self) -> dict[str, int]:
        """The sizes by their axes' letters."""
        return dict(zip(self.workload.axes, self.sizes, strict=True))

    @property
    def choices(self) -> dict[str, str]:
        defaults = {name: choice.values[0] for name, choice in self.benchmark.choices.items()}
        return defaults | dict(self.chosen)

    @property
    def id(self) -> str:
        """A name that pytest's `-k` accepts, such as "fm-B4096-N39-M16"."""
        sizes = [f"{axis}{size}" for axis, size in self.shape.items()]
        return "-".join([self.op, *sizes, *self.choices.values()])

    def __str__(self) -> str:
        name = " ".join([self.op, *(f"{axis}={size}" for axis, size in self.shape.items())])
        if self.benchmark.describe_choices:
            return f"{name}, {self.benchmark.describe_choices(**self.choices)}"
        return ", ".join([name, *self.choices.values()])

    def make_inputs(self, device: str, dtype: torch.dtype) -> list[Tensor]:
        """Draws the inputs, which are the same on every call."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            if self.benchmark.make_inputs:
                inputs = self.benchmark.make_inputs(**self.shape, **self.choices)
            else:
                inputs = random_inputs(self.workload.inputs, **self.shape)
        return convert_inputs(inputs, device, dtype)

    def multiply_adds(self, backward: bool) -> float:
        """Counts the least arithmetic. A backward pass takes twice that of a forward pass."""
        return self.benchmark.multiply_adds(**self.shape) * (3 if backward else 1)


def parse_case(text: str) -> Case:
    """Reads an operation's name and its sizes. Those left out come from its first listed shape.

    >>> print(parse_case("ipnn B=512 N=26"))
    ipnn B=512 N=26 M=16 D=400
    """
    op, *words = text.split() or [""]
    if op not in BENCHMARKS:
        raise CaseError(f"there is no operation {op!r}; expected one of {', '.join(BENCHMARKS)}")
    axes, choices = WORKLOADS[op].axes, BENCHMARKS[op].choices
    values = _read_words(op, default_shape(op).split()) | _read_words(op, words)
    sizes = {axis: int(values[axis]) for axis in axes}
    for letter, axis in axes.items():
        least = sizes[axis.minimum] if isinstance(axis.minimum, str) else axis.minimum
        if sizes[letter] < least:
            bound = f"{axis.minimum}={least}" if isinstance(axis.minimum, str) else least
            raise CaseError(
                f"{op}: {letter} ({axis.meaning}) is {sizes[letter]}; expected at least {bound}"
            )
    chosen = tuple((name, values[name]) for name in choices if name in values)
    return Case(op, tuple(sizes.values()), chosen)


def _read_words(op: str, words: Iterable[str]) -> dict[str, str]:
    """Splits words of the form NAME=VALUE, and checks each against the axes and choices."""
    axes, choices = WORKLOADS[op].axes, BENCHMARKS[op].choices
    values: dict[str, str] = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not equals:
            raise CaseError(f"{op}: expected AXIS=SIZE, got {word!r}. It takes {describe_axes(op)}")
        if name not in axes and name not in choices:
            raise CaseError(f"{op} has no axis {name!r}. It takes {describe_axes(op)}")
        if name in values:
            raise CaseError(f"{op}: {name} is given twice")
        if name in axes and not value.isdecimal():
            raise CaseError(
                f"{op}: {name} ({axes[name].meaning}) is {value!r}; "
                "expected a positive whole number"
            )
        if name in choices and value not in choices[name].values:
            raise CaseError(
                f"{op}: {name} ({choices[name].meaning}) is {value!r}; "
                f"expected {' or '.join(choices[name].values)}"
            )
        values[name] = value
    return values


def default_shape(op: str) -> str:
    """Returns the operation's first headline shape, or its first other one if it has none."""
    return (*BENCHMARKS[op].headline, *BENCHMARKS[op].other_shapes)[0]


def describe_axes(op: str) -> str:
    """Lists what can be set for an operation, each with its default and its meaning.

    >>> describe_axes("fm")
    'B=4096 (rows in the batch), N=39 (fields), M=16 (embedding size)'
    """
    defaults = dict(word.split("=") for word in default_shape(op).split())
    axes = [f"{x}={defaults[x]} ({axis.meaning})" for x, axis in WORKLOADS[op].axes.items()]
    choices = [
        f"{name}={'|'.join(choice.values)} ({choice.meaning})"
        for name, choice in BENCHMARKS[op].choices.items()
    ]
    return ", ".join(axes + choices)


def gpu_batches(case: Case) -> list[Case]:
    """Returns the case at a GPU's small, middle and large batch."""
    # A case with a small batch on the CPU has rivals that take gigabytes.
    largest = 65536 if case.shape["B"] >= 4096 else 16384
    batches = case.benchmark.gpu_batches or (128, 4096, largest)
    return [replace(case, sizes=(batch, *case.sizes[1:])) for batch in batches]


HEADLINE = [parse_case(f"{op} {x}") for op in BENCHMARKS for x in BENCHMARKS[op].headline]
OTHER_CASES = [parse_case(f"{op} {x}") for op in BENCHMARKS for x in BENCHMARKS[op].other_shapes]
GPU_CASES = [parse_case(f"{op} {x}") for op in BENCHMARKS for x in BENCHMARKS[op].gpu_shapes]

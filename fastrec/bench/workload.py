"""The classes that describe an operation to the benchmarks and to the contract tests."""

import importlib.util
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

Formula = Callable[..., Tensor]
Sizes = tuple[int, ...]  # one for each axis, in order


@dataclass(frozen=True)
class Axis:
    """One size of an operation's inputs."""

    meaning: str
    sweep_range: tuple[int, int]  # the sweep draws sizes between these two
    minimum: int | str = 1  # a number, or the letter of another axis


BATCH = Axis("rows in the batch", (1, 65536))
FIELDS = Axis("fields", (2, 200))
DIM = Axis("embedding size", (1, 256))
UNITS = Axis("units", (1, 2048))


@dataclass(frozen=True)
class Choice:
    """A property of a benchmark's inputs that is not a size."""

    meaning: str
    values: tuple[str, ...]  # the first is the default


class Cost(NamedTuple):
    """A rough count of what plain PyTorch needs for one forward pass."""

    values: float  # in its largest tensor
    multiply_adds: float = 0  # in its matrix products


@dataclass(frozen=True)
class Variant:
    """One way to call an operation. Each variant gets every test of the contract."""

    options: Mapping[str, Any] = field(default_factory=dict)  # keyword arguments
    inputs: Mapping[str, str] = field(default_factory=dict)  # replaces some inputs' axes


@dataclass(frozen=True, kw_only=True)
class Contract:
    """What the tests in `tests/ops` need to know. Most operations give only the first five fields.

    Each formula here is called with the inputs, and with a variant's options as keywords.
    """

    oracle: Formula  # the definition in literal loops, which shares no code with `fastrec.ops`
    eager: Formula  # the usual PyTorch code, whose error in half types is the limit
    small: Sizes  # small enough for the oracle and for gradcheck
    awkward: tuple[Sizes, ...]  # these cross tile edges in every back end
    large: tuple[Sizes, ...]  # these fill several blocks and threads

    variants: tuple[Variant, ...] = (Variant(),)
    never_zero: str = ""  # the axes that cannot be empty
    bfloat16_products: tuple[Sizes, ...] = ()  # these reach the CPU's bfloat16 dot products
    long_batch_row: Sizes | None = None  # replaces `small` in the test of sums over a long batch
    short_batch_routes: tuple[str, ...] = ()  # CPU routes that are never given a long batch
    follows_autocast: bool = True  # false if, as with `nn.Embedding`, the result stays float32

    # These replace the workload's, where the tests need more general inputs than the benchmarks.
    axes: str | None = None
    inputs: Mapping[str, str] | None = None
    make_inputs: Callable[..., list[Tensor]] | None = None  # takes sizes and options as keywords
    function: Formula | None = None
    # The arguments of `torch.ops.fastrec.<name>`, if they are not the inputs and then the options.
    operator_arguments: Callable[..., tuple[Any, ...]] | None = None


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    """What the benchmarks need to know. Most operations give only the first four fields.

    Shapes are written as on the command line: "B=4096 N=39 M=16". Functions of a shape take its
    sizes as keywords.
    """

    # The same function in plain PyTorch: the usual code first, then every faster way found.
    rivals: Mapping[str, Formula]
    multiply_adds: Callable[..., float]  # in one forward pass, by the cheapest method known
    plain_cost: Callable[..., Cost]  # keeps the sweep to shapes that are quick to time
    headline: tuple[str, ...] = ()  # in `fastrec bench` and the chart; also against torch.compile

    other_shapes: tuple[str, ...] = ()  # uneven sizes and small batches, against eager rivals
    # The values in a rival's largest tensor, where that can be far more than `plain_cost` says.
    rival_values: Mapping[str, Callable[..., float]] = field(default_factory=dict)

    cpu_rivals: Mapping[str, Formula] = field(default_factory=dict)  # can only win on a CPU
    gpu_rivals: Mapping[str, Formula] = field(default_factory=dict)  # can only win on a GPU
    gpu_shapes: tuple[str, ...] = ()  # as `other_shapes`, with enough work for a GPU
    gpu_batches: tuple[int, int, int] | None = None  # replaces the default of `cases.gpu_batches`

    choices: Mapping[str, Choice] = field(default_factory=dict)
    describe_choices: Callable[..., str] | None = None  # takes the choices as keywords
    make_inputs: Callable[..., list[Tensor]] | None = None  # takes sizes and choices as keywords

    def __post_init__(self) -> None:
        if not (self.headline or self.other_shapes):
            raise ValueError("a Benchmark needs a shape, in headline or in other_shapes")


@dataclass(frozen=True, kw_only=True)
class Workload:
    """One operation, described once for tests and benchmarks, like PyTorch's `OpInfo`."""

    name: str  # of its folder in `fastrec/ops`
    function: Formula  # fastrec's function of the inputs
    axes: Mapping[str, Axis]  # by letter; the batch is first
    inputs: Mapping[str, str]  # each input's axes; see `random_inputs`
    contract: Contract
    benchmark: Benchmark | None  # None for an internal operation, which is timed inside its layer
    # Whether the result is a maximum, so that each gradient goes to one winning position.
    has_argmax: bool = False

    def has_kernel(self, kind: Literal["cpu", "gpu"]) -> bool:
        """Whether the operation's folder has launchers of this kind. If not, its formula runs."""
        return importlib.util.find_spec(f"fastrec.ops.{self.name}.{kind}") is not None


def random_inputs(inputs: Mapping[str, str], **sizes: int) -> list[Tensor]:
    """Draws float32 inputs that require gradients, one for each string of axes in `inputs`.

    Beside the letters in `sizes`, "P" stands for the number of pairs of N fields and "1" for 1.

    >>> [x.shape for x in random_inputs({"f": "BN", "scale": "P1"}, B=2, N=4)]
    [torch.Size([2, 4]), torch.Size([6, 1])]
    """
    sizes = {"P": math.comb(sizes.get("N", 0), 2), "1": 1} | sizes
    return [
        torch.randn([sizes[axis] for axis in axes], requires_grad=True) for axes in inputs.values()
    ]


def convert_inputs(inputs: list[Tensor], device: str, dtype: torch.dtype) -> list[Tensor]:
    """Moves the inputs to `device` as leaves of the graph, and casts the floating-point ones."""
    return [
        x.detach()
        .to(device, dtype if x.is_floating_point() else x.dtype)
        .requires_grad_(x.requires_grad)
        for x in inputs
    ]

"""Times one case: its contenders are checked against each other, then take turns."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from fastrec.backend import current, triton_serves
from fastrec.bench import timing
from fastrec.bench.cases import Case
from fastrec.bench.workload import Formula
from fastrec.bench.workloads._constants import declare_constants

OURS = "fastrec"
# These only check that all compute one function. They are loose because the usual formulas
# cancel, and round at every step.
TOLERANCES = {torch.float32: 1e-3, torch.bfloat16: 1e-1, torch.float16: 2e-2}
# With more maxima than this, float32 rounding moves a few of them to other positions.
MAX_STABLE_MAXIMA = 50_000


def compile_contender(contender: Formula) -> Formula:
    """Compiles a function or a module for the shapes that it is called with."""
    declare_constants()
    return torch.compile(contender, dynamic=False)


compiled = functools.cache(compile_contender)


def contenders(case: Case, with_compile: bool, device: str = "cpu") -> dict[str, Formula]:
    """Returns fastrec's function, then the usual code, then the other rivals, by name."""
    benchmark = case.benchmark
    rivals = {
        **benchmark.rivals,
        **(benchmark.gpu_rivals if device == "cuda" else benchmark.cpu_rivals),
    }
    if with_compile:
        rivals |= {f"{name}, compiled": compiled(formula) for name, formula in rivals.items()}
    return {OURS: case.workload.function, **rivals}


def backend_name(device: str) -> str:
    """Returns the back end for this type of device: an instruction set, "triton" or "reference"."""
    if device != "cuda":
        return current.cpu
    return current.cuda if triton_serves(torch.cuda.current_device()) else "reference"


def fastest_rival(seconds: Mapping[str, float]) -> str:
    """Names the fastest contender that is not fastrec, whether eager or compiled."""
    return min((name for name in seconds if not name.startswith(OURS)), key=seconds.__getitem__)


class Trial:
    """A case's inputs and incoming gradient, on which any contender can be run."""

    def __init__(self, case: Case, device: str = "cpu", dtype: torch.dtype = torch.float32) -> None:
        torch.compiler.reset()  # or shapes pile up until the compiler gives up on a formula
        self.case, self.device, self.dtype = case, device, dtype
        self.inputs = case.make_inputs(device, dtype)
        self.trained = [x for x in self.inputs if x.requires_grad]
        out = case.workload.function(*self.inputs)
        self.grad = torch.randn_like(out)
        self._ran_kernel = out.grad_fn is not None and "fastrec" in out.grad_fn.name()

    @property
    def backend(self) -> str:
        """The back end that runs fastrec's side: an instruction set, "triton" or "reference".

        The last also stands for torch's route on a GPU.
        """
        name = backend_name(self.device)
        return name if self._ran_kernel else "reference"

    def run(self, formula: Formula, backward: bool) -> list[Tensor]:
        """Returns the result, followed by the inputs' gradients if `backward`."""
        with torch.set_grad_enabled(backward):
            out = formula(*self.inputs)
        if not backward:
            return [out]
        return [out.detach(), *torch.autograd.grad(out, self.trained, self.grad)]

    def check(self, formula: Formula, backward: bool) -> None:
        """Raises ArithmeticError unless the formula agrees with fastrec."""
        theirs = self.run(formula, backward)
        ours = self.run(self.case.workload.function, backward)
        stable = self.dtype == torch.float32 and self.grad.numel() <= MAX_STABLE_MAXIMA
        if self.case.workload.has_argmax and not stable:
            # A maximum that rounding has moved takes its gradient along, so compare results only.
            theirs, ours = theirs[:1], ours[:1]
        for value, expected in zip(theirs, ours, strict=True):
            error = (value.float() - expected.float()).norm()
            if not error <= TOLERANCES[self.dtype] * expected.float().norm():
                raise ArithmeticError(f"{self.case}: {formula.__name__} and fastrec disagree")

    def step(self, formula: Formula, backward: bool) -> timing.Step:
        """Checks the formula, and returns a call of it to be timed."""
        self.check(formula, backward)
        return lambda: self.run(formula, backward)

    def bytes_moved(self, backward: bool) -> int:
        """Counts the least memory traffic: each pass touches each of its tensors once."""
        forward = sum(x.nbytes for x in (*self.inputs, self.grad))
        return 2 * forward + sum(x.nbytes for x in self.trained) if backward else forward


@dataclass(frozen=True)
class Comparison:
    """One case's measurements. The fields are the keys of a row of JSON."""

    case: str
    dtype: str
    backward: bool
    backend: str
    seconds: dict[str, float]  # by contender, in the order of `contenders`
    speedup: dict[str, float]  # over "usual" and over "best_plain"
    peak_bytes: dict[str, int | None]  # of fastrec and of the best plain contender
    roof_seconds: float  # the roofline: the least time for the arithmetic or the memory traffic
    share_of_roof: float
    gpu_seconds: dict[str, float] | None  # as `seconds`, on the GPU alone


def compare(
    trial: Trial,
    backward: bool,
    with_compile: bool,
    seconds: float,
    min_turns: int = timing.MIN_TURNS,
) -> Comparison:
    """Times all contenders for at least `seconds`, and measures the two best ones' peak memory."""
    formulas = contenders(trial.case, with_compile, trial.device)
    steps = {name: trial.step(formula, backward) for name, formula in formulas.items()}
    roofline = timing.Roofline(trial.bytes_moved(backward), trial.device, trial.dtype)
    times = timing.take_turns(steps | roofline.steps, seconds, trial.device, min_turns)
    medians = {name: times[name] for name in steps}
    usual, best = next(iter(trial.case.benchmark.rivals)), fastest_rival(medians)
    peaks = {name: timing.peak_bytes(steps[name], trial.device) for name in (OURS, best)}
    gpu_medians = None
    if trial.device == "cuda":
        times = timing.gpu_turns(steps | roofline.steps, times, min_turns)
        gpu_medians = {name: times[name] for name in steps}
    roof_seconds = roofline.seconds(times, trial.case.multiply_adds(backward))
    return Comparison(
        case=str(trial.case),
        dtype=str(trial.dtype).removeprefix("torch."),
        backward=backward,
        backend=trial.backend,
        seconds=medians,
        speedup={
            "usual": medians[usual] / medians[OURS],
            "best_plain": medians[best] / medians[OURS],
        },
        peak_bytes=peaks,
        roof_seconds=roof_seconds,
        share_of_roof=roof_seconds / times[OURS],
        gpu_seconds=gpu_medians,
    )

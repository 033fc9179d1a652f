"""One case's contenders: checked against each other, then timed in turns."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fastrec.bench import timing
from fastrec.bench.baselines import Formula, compiled
from fastrec.bench.cases import Case

OURS = "fastrec"
# Only a check that all compute one function: the usual formulas cancel, and round at every step.
AGREEMENT = {torch.float32: 1e-3, torch.bfloat16: 1e-1, torch.float16: 2e-2}


def contenders(case: Case, with_compile: bool, device: str = "cpu") -> dict[str, Formula]:
    """Ours, then the usual code, then the other plain ones."""
    formulas = case.workload.formulas + (case.workload.gpu_formulas if device == "cuda" else ())
    eager = {f.__name__.removeprefix(f"{case.op}_"): f for f in formulas}
    extra = {f"{name}, compiled": compiled(f) for name, f in eager.items() if with_compile}
    return {OURS: case.workload.ours, **eager, **extra}


class Trial:
    """A case's inputs, and a step for any formula on them."""

    def __init__(self, case: Case, device: str = "cpu", dtype: torch.dtype = torch.float32) -> None:
        torch.compiler.reset()  # or shapes pile up until the compiler gives up on a formula
        self.case, self.device, self.dtype = case, device, dtype
        self.inputs = case.make_inputs(device, dtype)
        self.trained = [x for x in self.inputs if x.requires_grad]
        self.grad = torch.randn_like(case.workload.ours(*self.inputs))

    def run(self, formula: Formula, backward: bool) -> list[Tensor]:
        with torch.set_grad_enabled(backward):
            out = formula(*self.inputs)
        if not backward:
            return [out]
        return [out.detach(), *torch.autograd.grad(out, self.trained, self.grad)]

    def step(self, formula: Formula, backward: bool) -> timing.Step:
        """A call to time, once the formula is seen to agree with fastrec."""
        pairs = list(
            zip(*(self.run(f, backward) for f in (formula, self.case.workload.ours)), strict=True)
        )
        # Rounding moves maxima to other positions, and their gradients with them: often in a half
        # type, and now and then in float32 once a batch has very many.
        rounded = self.dtype != torch.float32 or self.grad.numel() > 50_000
        moved = self.case.op == "text_cnn" and rounded
        for theirs, ours in pairs[:1] if moved else pairs:
            error = (theirs.float() - ours.float()).norm()
            if not error <= AGREEMENT[self.dtype] * ours.float().norm():
                raise ArithmeticError(f"{self.case}: {formula.__name__} and fastrec disagree")
        return lambda: self.run(formula, backward)

    def bytes_moved(self, backward: bool) -> int:
        """The least traffic: inputs and result once, and going back, those and the gradients."""
        forward = sum(x.nbytes for x in (*self.inputs, self.grad))
        return 2 * forward + sum(x.nbytes for x in self.trained) if backward else forward


@dataclass(frozen=True)
class Comparison:
    case: str
    dtype: str
    backward: bool
    seconds: dict[str, float]  # by contender, in the order of `contenders`
    peak_bytes: dict[str, int | None]  # of ours and the best plain one
    roof_seconds: float
    gpu_seconds: dict[str, float] | None = None  # as `seconds`, with the host kept ahead

    @property
    def usual(self) -> str:
        return list(self.seconds)[1]

    @property
    def best(self) -> str:
        return _fastest_plain(self.seconds)

    def speedup(self, over: str) -> float:
        return self.seconds[over] / self.seconds[OURS]


def _fastest_plain(seconds: dict[str, float]) -> str:
    return min((name for name in seconds if name != OURS), key=seconds.__getitem__)


def compare(
    trial: Trial,
    backward: bool,
    with_compile: bool,
    seconds: float,
    min_turns: int = timing.MIN_TURNS,
) -> Comparison:
    formulas = contenders(trial.case, with_compile, trial.device)
    steps = {name: trial.step(formula, backward) for name, formula in formulas.items()}
    roofs, least = timing.roof_steps(trial.bytes_moved(backward), trial.device, trial.dtype)
    times = timing.take_turns(steps | roofs, seconds, trial.device, min_turns)
    medians = {name: times[name] for name in steps}
    peaks = {
        name: timing.peak_bytes(steps[name], trial.device)
        for name in (OURS, _fastest_plain(medians))
    }
    busy = None
    if trial.device == "cuda":
        times = timing.gpu_turns(steps | roofs, times, min_turns)
        busy = {name: times[name] for name in steps}
    roof = least(times, trial.case.multiply_adds(backward))
    dtype = str(trial.dtype).removeprefix("torch.")
    return Comparison(str(trial.case), dtype, backward, medians, peaks, roof, busy)

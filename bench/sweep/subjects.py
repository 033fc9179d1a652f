"""What the sweep times: every operation, the MLP and each model, with its contenders."""

import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch

from bench.training.plain_models import PlainClickModel, plain_deepconn, without_lengths
from bench.training.steps import DROPOUT, PRODUCTS
from fastrec import models, nn, optim
from fastrec.bench import texts
from fastrec.bench.cases import BENCHMARKS, Case
from fastrec.bench.compare import OURS, Trial, compile_contender, contenders
from fastrec.bench.workload import BATCH, UNITS, Axis, Cost
from fastrec.bench.workloads import WORKLOADS, fm_dense, text_cnn
from fastrec.bench.workloads._products import conv_linear, on_onednn

# A shape is drawn again if plain PyTorch would take over a tenth of a second, by these counts.
MAX_VALUES, MAX_MULTIPLY_ADDS = 2e7, 2e9
# Above this many multiply-adds the usual code never beats a rewrite, and is left out.
MAX_USUAL_MULTIPLY_ADDS = 1e7
LEARNING_RATE = 1e-6  # small, so that the weights stay ordinary however many steps are timed


class Setting(NamedTuple):
    dtype: torch.dtype  # for a module, bfloat16 means autocast
    gradients: bool  # for a model, this means a whole training step
    threads: int
    with_compile: bool


@dataclass(frozen=True)
class Subject:
    axes: Mapping[str, Axis]
    plain_cost: Callable[..., Cost]  # takes the sizes as keywords
    make_steps: Callable[..., dict]  # takes a Setting and the sizes; gives each contender's call

    def draw_shape(self, generator):
        """Draws each size evenly on a log scale, until the shape is cheap enough."""
        while True:
            shape = {}
            for letter, axis in self.axes.items():
                low, high = axis.sweep_range
                shape[letter] = int(math.exp(generator.uniform(math.log(low), math.log(high + 1))))
            cost = self.plain_cost(**shape)
            if cost.values <= MAX_VALUES and cost.multiply_adds <= MAX_MULTIPLY_ADDS:
                return shape


def _steps_of(callables, make_step, setting):
    """Makes each contender's step and, if asked, one of its compiled form, fastrec's included."""
    steps = {name: make_step(x) for name, x in callables.items()}
    if setting.with_compile:
        for name, x in callables.items():
            steps[f"{name}, compiled"] = make_step(compile_contender(x))
    return steps


def _operation_steps(op, setting, **shape):
    case = Case(op, tuple(shape.values()))
    formulas = contenders(case, with_compile=False)
    usual, *rewrites = case.benchmark.rivals
    if rewrites and case.multiply_adds(backward=False) > MAX_USUAL_MULTIPLY_ADDS:
        del formulas[usual]
    for name, count_values in case.benchmark.rival_values.items():
        if count_values(**shape) > MAX_VALUES:
            formulas = {key: x for key, x in formulas.items() if key.split(",")[0] != name}
    trial = Trial(case)
    for formula in formulas.values():
        trial.check(formula, setting.gradients)
    if setting.dtype != torch.float32:
        trial = Trial(case, dtype=setting.dtype)
    if setting.gradients:
        return _steps_of(formulas, lambda f: partial(trial.run, f, True), setting)
    return _steps_of(formulas, lambda f: partial(f, *trial.inputs), setting)


def _module_steps(modules, inputs, setting, make_optimizers=lambda module: []):
    """Checks that the modules agree, and makes a forward pass or a training step of each."""
    with torch.no_grad():
        expected, *others = (module.eval()(*inputs) for module in modules.values())
    for other in others:
        torch.testing.assert_close(other, expected, rtol=1e-2, atol=1e-3)
    grad = torch.randn_like(expected) / len(expected)

    def make_step(module):
        forward = module.train(setting.gradients).__call__
        if setting.dtype != torch.float32:
            forward = torch.autocast("cpu", setting.dtype)(forward)
        optimizers = make_optimizers(module)

        def training_step():
            for owner in optimizers or [module]:
                owner.zero_grad()
            out = forward(*inputs)
            out.backward(grad.to(out.dtype))
            for optimizer in optimizers:
                optimizer.step()

        return training_step if setting.gradients else partial(forward, *inputs)

    return _steps_of(modules, make_step, setting)


def _mlp_steps(setting, B, n, D):
    ours = nn.MLP(n, [D, D], 1, dropout=DROPOUT)
    plain = torch.nn.Sequential()
    for layer in ours.layers:
        if len(plain) > 0:
            plain.extend([torch.nn.ReLU(inplace=True), torch.nn.Dropout(DROPOUT)])
        linear = torch.nn.Linear(layer.in_features, layer.out_features)
        linear.load_state_dict(layer.state_dict())
        plain.append(linear)
    convolving = copy.deepcopy(plain)
    for layer in convolving[:-1:3]:
        layer.forward = partial(conv_linear, weight=layer.weight, bias=layer.bias)
    modules = {OURS: ours, "Sequential": plain, "oneDNN": convolving}
    return _module_steps(modules, [torch.randn(B, n)], setting)


def _mlp_cost(B, n, D):
    return Cost(values=B * max(n, D), multiply_adds=B * D * (n + D))


def _click_optimizers(module):
    module = getattr(module, "_orig_mod", module)  # unwraps torch.compile
    if isinstance(module, PlainClickModel):
        return module.optimizers(LEARNING_RATE)
    return [optim.Adam(module.parameters(), LEARNING_RATE)]


def _click_steps(name, setting, B, N, M, V, D=None):
    """Makes the steps of a click model. `name` is one of PNN's products, or a model's class."""
    if name in PRODUCTS:
        ours = models.PNN([V] * N, M, [D, D], product=name, dropout=DROPOUT, sparse=True)
    elif name == "DeepFM":
        ours = models.DeepFM([V] * N, M, [D, D], dropout=DROPOUT, sparse=True)
    else:
        ours = getattr(models, name)([V] * N, M, sparse=True)
    modules = {OURS: ours, "plain": PlainClickModel(ours)}
    if D is not None:
        modules["oneDNN"] = PlainClickModel(ours, linear=conv_linear)
    return _module_steps(modules, [torch.randint(V, (B, N))], setting, _click_optimizers)


def _click_cost(name, B, N, M, V, D=0):
    op = {"kernel": "pair_kernel", "FFM": "ffm"}.get(name, "fm")
    interaction = BENCHMARKS[op].plain_cost(B=B, N=N, M=M)
    table_values = V * N * M * (N if name == "FFM" else 1)
    products = {"outer": M * M, "both": M * M + N * N, "DeepFM": 0}.get(name, N * N)
    mlp_inputs = products + N * M + D  # of both hidden layers
    mlp_values = 4 * (B + D) * mlp_inputs if D else 0
    return Cost(
        values=max(2 * interaction.values, table_values, mlp_values),
        multiply_adds=interaction.multiply_adds + B * D * mlp_inputs,
    )


def _click_subject(name):
    axes = dict(WORKLOADS["lookup"].axes)
    if name not in ("FM", "FFM"):
        axes["D"] = UNITS
    return Subject(axes, partial(_click_cost, name), partial(_click_steps, name))


def _deepconn_steps(setting, B, L, C, F, T):
    tokens, words = texts.make_tokens(2 * B, L)
    ours = models.DeepCoNN(torch.randn(words, C) / C**0.5, filters=F, window=T)
    modules = {
        OURS: ours,
        "conv2d": plain_deepconn(ours, without_lengths(text_cnn.conv2d)),
        "projected": plain_deepconn(ours, without_lengths(text_cnn.projected)),
        "oneDNN": plain_deepconn(ours, without_lengths(on_onednn(text_cnn.projected))),
    }
    return _module_steps(modules, tokens.split(B), setting)


def _deepconn_cost(B, **sizes):
    return BENCHMARKS["text_cnn"].plain_cost(B=2 * B, **sizes)  # a user's text and an item's


SUBJECTS = {
    **{
        op: Subject(WORKLOADS[op].axes, benchmark.plain_cost, partial(_operation_steps, op))
        for op, benchmark in BENCHMARKS.items()
    },
    "MLP": Subject({"B": BATCH, "n": fm_dense.FEATURES, "D": UNITS}, _mlp_cost, _mlp_steps),
    **{f"PNN-{product}": _click_subject(product) for product in PRODUCTS},
    **{name: _click_subject(name) for name in ("DeepFM", "FM", "FFM")},
    "DeepCoNN": Subject(WORKLOADS["text_cnn"].axes, _deepconn_cost, _deepconn_steps),
}

"""Random shapes of every operation, layer and model, each with its contenders, for the sweep."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch

from bench import steps
from bench.plain_models import Plain, in_plain_pytorch
from fastrec import models, nn, optim
from fastrec.bench import baselines, texts
from fastrec.bench.cases import WORKLOADS, Case
from fastrec.bench.compare import OURS, Trial, contenders

RANGES = {
    "B": (1, 65536), "N": (2, 200), "M": (1, 256), "D": (1, 2048), "V": (2, 20000),
    "n": (2, 4096), "k": (1, 256), "L": (8, 1000), "C": (8, 512), "F": (1, 512), "T": (1, 5),
}  # fmt: skip
# A draw is repeated if plain PyTorch would take over a tenth of a second, by these counts.
MOST_VALUES, MOST_MULTIPLY_ADDS = 2e7, 2e9
SMALL = 1e7  # multiply-adds, above which the usual code never beats a rewrite, and is left out


@dataclass(frozen=True)
class Subject:
    axes: str
    cost: Callable  # the values in plain PyTorch's largest tensor, and its multiply-adds
    steps: Callable  # (sizes, dtype, gradients, compiled) to each contender's call, ours first

    def draw(self, random):
        """Evenly on a log scale."""
        while True:
            limits = (
                (math.log(low), math.log(high + 1)) for low, high in map(RANGES.get, self.axes)
            )
            sizes = tuple(int(math.exp(random.uniform(*pair))) for pair in limits)
            values, multiply_adds = self.cost(*sizes)
            if values <= MOST_VALUES and multiply_adds <= MOST_MULTIPLY_ADDS:
                return sizes


def _pairs(b, n, m, *_):
    return b * n * n * m / 2, 0


COSTS = {
    "ipnn": lambda b, n, m, d: (b * max(n * m, d * m / 4, d, n * n / 4), b * n * min(n, m) * d),
    "opnn": lambda b, n, m, d: (max(b * max(n * m, d), (b + d) * m * m), b * m * m * d),
    "fm": lambda b, n, m: (b * n * m, 0),
    "fm_dense": lambda b, n, k: (b * max(n, k), b * n * k),
    "text_cnn": lambda b, length, c, f, t: (b * length * max(c, f), b * length * c * f * t),
    "pair_inner": lambda b, n, m: (b * n * max(n, m), b * n * n * m),
    "pair_kernel": lambda b, n, m: ((b + m) * n * n * m / 2, b * n * n * m * m),
    "ffm": lambda b, n, m: (b * n * n * m, 0),
    "pair_product": _pairs,
    "relu_dropout": lambda b, d: (b * d, 0),
    "lookup": lambda b, n, m, v: ((b + v) * n * m, 0),
    "lookup_fm": lambda b, n, m, v: ((b + v) * n * m, 0),
    "lookup_ffm": lambda b, n, m, v: ((b + v) * n * n * m, 0),
}


def _compiled(steps_by_name, build, wanted):
    """Adds a compiled form of each plain contender, and puts ours inside `torch.compile`."""
    found = {name: build(x) for name, x in steps_by_name.items()}
    for name, x in steps_by_name.items() if wanted else ():
        found[f"{name}, compiled"] = build(torch.compile(x, dynamic=False))
    return found


def _operation(op, sizes, dtype, gradients, compiled):
    case = Case(op, sizes)
    formulas, trial = contenders(case, False), Trial(case)
    if len(formulas) > 2 and case.multiply_adds(False) > SMALL:
        del formulas[list(formulas)[1]]
    if op == "ipnn" and sizes[1] ** 2 * (sizes[0] + sizes[3]) > 4 * MOST_VALUES:
        del formulas["gram"]
    for formula in formulas.values():
        trial.step(formula, gradients)  # raises unless it agrees with ours
    trial = trial if dtype == torch.float32 else Trial(case, dtype=dtype)
    if gradients:
        return _compiled(formulas, lambda f: functools.partial(trial.run, f, True), compiled)
    return _compiled(formulas, lambda f: functools.partial(f, *trial.inputs), compiled)


def _modules(modules, inputs, dtype, gradients, compiled, optimizers=lambda _: []):
    """With gradients, a training step; bfloat16 means autocast."""
    with torch.no_grad():
        expected, *others = (module.eval()(*inputs) for module in modules.values())
    for other in others:
        torch.testing.assert_close(other, expected, rtol=1e-2, atol=1e-3)
    grad = torch.randn_like(expected) / len(expected)
    half = torch.autocast("cpu", dtype) if dtype != torch.float32 else lambda module: module

    def build(module):
        forward, own = half(module.train(gradients).__call__), optimizers(module)

        def step():
            for owner in own or [module]:
                owner.zero_grad()
            out = forward(*inputs)
            out.backward(grad.to(out.dtype))
            for optimizer in own:
                optimizer.step()

        return step if gradients else functools.partial(forward, *inputs)

    return _compiled(modules, build, compiled)


def _mlp(sizes, *how):
    batch, features, units = sizes
    ours = nn.MLP(features, [units] * 2, 1, dropout=steps.DROPOUT)
    plain = torch.nn.Sequential()
    for layer in ours.layers:
        plain.append(torch.nn.Linear(layer.in_features, layer.out_features))
        plain[-1].load_state_dict(layer.state_dict())
        plain.extend([torch.nn.ReLU(inplace=True), torch.nn.Dropout(steps.DROPOUT)])
    return _modules({OURS: ours, "Sequential": plain[:-2]}, [torch.randn(batch, features)], *how)


def _optimizers(module):
    module = getattr(module, "_orig_mod", module)
    if isinstance(module, Plain):
        return module.optimizers(1e-6)
    return [optim.Adam(module.parameters(), 1e-6)]


def _clicks(name, sizes, *how):
    batch, fields, dim, ids, *units = sizes
    given = [ids] * fields, dim
    if name in steps.PRODUCTS:
        ours = models.PNN(*given, units * 2, product=name, dropout=steps.DROPOUT, sparse=True)
    elif name == "DeepFM":
        ours = models.DeepFM(*given, units * 2, dropout=steps.DROPOUT, sparse=True)
    else:
        ours = getattr(models, name)(*given, sparse=True)
    modules = {OURS: ours, "plain": Plain(ours, False)}
    return _modules(modules, [torch.randint(ids, (batch, fields))], *how, _optimizers)


def _clicks_cost(name, b, n, m, v, d=0):
    terms = {"outer": m * m, "both": m * m + n * n, "DeepFM": 0}.get(name, n * n) + n * m + d
    op = {"kernel": "pair_kernel", "FFM": "ffm"}.get(name, "fm")
    values, multiply_adds = COSTS[op](b, n, m)
    table = v * n * m * (n if name == "FFM" else 1)
    return max(2 * values, table, 4 * (b + d) * terms * bool(d)), multiply_adds + b * d * terms


def _deepconn(sizes, *how):
    batch, length, dim, filters, window = sizes
    tokens, words = texts.make(2 * batch, length, False)
    ours = models.DeepCoNN(torch.randn(words, dim) / dim**0.5, filters=filters, window=window)
    modules = {OURS: ours}
    for formula in (baselines.text_cnn_conv2d, baselines.text_cnn_projected):
        name = formula.__name__.removeprefix("text_cnn_")
        modules[name] = in_plain_pytorch(ours, lambda x, _, *rest, f=formula: f(x, *rest))
    return _modules(modules, tokens.split(batch), *how)


def _model(name):
    title = f"PNN-{name}" if name in steps.PRODUCTS else name
    axes = "BNMV" if name in ("FM", "FFM") else "BNMVD"
    return title, Subject(axes, *(functools.partial(f, name) for f in (_clicks_cost, _clicks)))


SUBJECTS = {
    **{
        op: Subject(work.axes, COSTS[op], functools.partial(_operation, op))
        for op, work in WORKLOADS.items()
    },
    "MLP": Subject("BnD", lambda b, n, d: (b * max(n, d), b * d * (n + d)), _mlp),
    **dict(map(_model, (*steps.PRODUCTS, "DeepFM", "FM", "FFM"))),
    "DeepCoNN": Subject("BLCFT", lambda b, *rest: COSTS["text_cnn"](2 * b, *rest), _deepconn),
}

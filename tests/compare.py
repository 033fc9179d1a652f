"""Results and gradients against float64, as ratios of norms, and a record of calls."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode

LIMIT = {torch.float32: 1e-5, torch.float64: 1e-13}


class Calls(TorchDispatchMode):
    """Records the operators that run, with their results."""

    def __init__(self):
        super().__init__()
        self.results = {}

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.results[func.name()] = result = func(*args, **(kwargs or {}))
        return result


def error(value, expected):
    assert value.shape == expected.shape
    expected = expected.detach().double().cpu()
    difference = (value.detach().double().cpu() - expected).norm()
    return 0.0 if difference == 0 else (difference / expected.norm()).item()


def evaluate(function, inputs, grad=None):
    """The incoming gradient (random unless given), then the result and every input's gradient."""
    out = function(*inputs)
    grad = torch.randn_like(out) if grad is None else grad.to(out)
    wanted = [x for x in inputs if x.requires_grad]
    return grad, [out, *torch.autograd.grad(out, wanted, grad)]


def in_float64(function, inputs, grad):
    wide = [x.detach().cpu() for x in inputs]
    wide = [x.double() if x.is_floating_point() else x for x in wide]
    for copy, original in zip(wide, inputs, strict=True):
        copy.requires_grad_(original.requires_grad)
    return evaluate(function, wide, grad)[1]


def assert_close(values, expected, note=""):
    for index, (value, truth) in enumerate(zip(values, expected, strict=True)):
        assert error(value, truth) < LIMIT[value.dtype], f"tensor {index} {note}"


def assert_matches(function, formula, inputs, grad=None):
    grad, values = evaluate(function, inputs, grad)
    assert_close(values, in_float64(formula, inputs, grad), [tuple(x.shape) for x in inputs])

"""How `accelerate` treats a model, shown on a stand-in. tests/peers has the real libraries."""

import copy
import pickle
from unittest import mock

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrize

from fastrec import accelerate
from fastrec.integrations.accelerate import KNOWN
from tests.compare import assert_close
from tests.ops.entries import oracle_of


class Outer(nn.Module):
    def __init__(self):
        super().__init__()
        self.kernel = nn.Parameter(torch.randn(4, 3, 4))

    def forward(self, x):
        return oracle_of("pair_kernel")(x, self.kernel)


class Scriptable(nn.Module):
    """Its forward uses global names of this file, as those of the libraries do."""

    def __init__(self):
        super().__init__()
        self.reduce_sum = True

    def forward(self, x):
        pairs = torch.square(x.sum(1)) - functional.relu(x * x).sum(1)
        return pairs.sum(1, keepdim=True) / 2


class Inheriting(Outer):
    pass


class Overriding(Outer):
    def forward(self, x):
        return -super().forward(x)


class Unknown(nn.Module):
    pass


@pytest.fixture(autouse=True)
def _known():
    stand_ins = {
        f"{__name__}.Outer": KNOWN["torchfm.layer.OuterProductNetwork"],
        f"{__name__}.Scriptable": KNOWN["torchfm.layer.FactorizationMachine"],
    }
    with mock.patch.dict(KNOWN, stand_ins):
        yield


def uses_kernel(layer):
    return "fastrec" in type(layer(torch.randn(2, 3, 4)).grad_fn).__name__


def test_the_report_says_what_was_replaced_and_why_the_rest_was_not():
    patched = Outer()
    patched.forward = patched.forward
    parts = {"a": Outer(), "b": Inheriting(), "c": Overriding(), "d": patched, "e": Unknown()}
    report = accelerate(model := nn.ModuleDict(parts))
    assert [layer.name for layer in report.replaced] == ["a", "b"]
    assert [uses_kernel(parts[name]) for name in "abcd"] == [True, True, False, False]
    assert "left c (Overriding): it has a forward of its own" in str(report)
    assert "left e (Unknown): fastrec has no kernel" in str(report)
    kinds = [type(part) for part in parts.values()]
    assert not accelerate(model).replaced
    assert kinds == [type(part) for part in parts.values()]
    assert not uses_kernel(Outer())


def test_parameters_hooks_dtype_and_mode_stay():
    layer, seen = Outer().double().eval(), []
    layer.register_forward_hook(lambda *_: seen.append("forward"))
    layer.kernel.register_hook(lambda _: seen.append("gradient"))
    x, kernel, keys = torch.randn(2, 3, 4, dtype=torch.float64), layer.kernel, [*layer.state_dict()]
    expected = layer.forward(x)
    accelerate(layer)
    assert_close([out := layer(x=x)], [expected])
    out.sum().backward()
    assert seen == ["forward", "gradient"]
    assert layer.kernel is kernel
    assert isinstance(layer, Outer)
    assert ([*layer.state_dict()], layer.training) == (keys, False)


def test_copies_pickles_and_compiled_models_stay_fast(no_formula):
    accelerate(layer := Outer())
    x = torch.randn(2, 3, 4)
    for other in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert uses_kernel(other)
        assert torch.equal(other(x), layer(x))
    assert torch.equal(torch.compile(layer, fullgraph=True, backend="aot_eager")(x), layer(x))


def test_inputs_that_no_kernel_takes_go_to_the_original():
    accelerate(layer := Outer())
    x = torch.randint(5, (2, 3, 4))
    assert torch.equal(layer(x), Outer.forward(layer, x))


@pytest.mark.torchscript
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_scripting_and_tracing_work_and_leave_the_model_fast():
    model, x = nn.Sequential(Scriptable()), torch.randn(2, 3, 4, requires_grad=True)
    expected = model(x)
    accelerate(model)
    assert_close([torch.jit.script(model)(x), torch.jit.trace(model, x)(x)], [expected] * 2)
    assert "fastrec" in type(model(x).grad_fn.next_functions[0][0]).__name__


def test_a_parametrization_can_still_be_removed():
    parametrize.register_parametrization(layer := Outer(), "kernel", nn.Tanh())
    untouched, x = copy.deepcopy(layer), torch.randn(2, 3, 4)
    assert accelerate(layer).replaced
    assert uses_kernel(layer)
    parametrize.remove_parametrizations(layer, "kernel")
    assert_close([layer(x)], [untouched(x)])
    assert uses_kernel(layer)
    assert not uses_kernel(untouched)

"""The dispatch core: which back end a call reaches, and operations that lack one."""

import importlib
import inspect
import sys
import textwrap
import typing
from unittest import mock

import pytest
import torch

import fastrec
from fastrec.backend import current
from fastrec.ops._core.backends import Backends
from fastrec.ops._core.description import Description
from fastrec.ops._core.library import BackwardOperator, ForwardOperator, count_tensors
from fastrec.ops._core.operation import MAX_CHECKED_CALLS
from fastrec.ops._embedding.operation import EmbeddingOperation
from fastrec.ops.fm import _FM
from tests.compare import evaluate
from tests.conftest import operation_classes, running_on, without_self_check
from tests.ops.entries import every_entry

OPERATIONS = list(operation_classes())


@every_entry
def test_both_passes_run_on_the_back_end_that_was_chosen(entry, backend):
    [operation] = [kind for kind in OPERATIONS if kind.name == entry.op]
    backends = Backends(operation.__module__)
    inputs = entry.make(entry.awkward[0], device=backend.device)
    cpp = mock.Mock(wraps=current.kernels) if backend.compiled else None
    with mock.patch.object(operation, "reference", side_effect=operation.reference) as formula:
        if backend.compiled and backends.has_cpu:
            assert current.kernels.__name__ == f"fastrec._C.{backend.name}"
            cpp.has_bfloat16_products = current.kernels.has_bfloat16_products
            with mock.patch.object(current, "kernels", cpp):
                evaluate(entry, inputs)
            assert len(cpp.method_calls) >= 2
            formula.assert_not_called()
        elif backend.name in ("triton", "cuda") and backends.has_gpu:
            with (
                without_self_check(),
                spy(backends.gpu, "forward") as forward,
                spy(backends.gpu, "backward") as backward,
            ):
                evaluate(entry, inputs)
            assert (forward.call_count, backward.call_count, formula.call_count) == (1, 1, 0)
        else:
            evaluate(entry, inputs)
            formula.assert_called_once()


@every_entry
def test_a_default_device_changes_neither_the_result_nor_the_way_to_it(entry):
    inputs = entry.make(entry.awkward[0], device="cpu")
    grad, _ = evaluate(entry, inputs)
    torch.manual_seed(0)
    _, expected = evaluate(entry, inputs, grad)
    torch.manual_seed(0)
    with mock.patch.object(ForwardOperator, "__call__") as operator, torch.device("meta"):
        _, found = evaluate(entry, inputs, grad)
        assert torch.empty(0).is_meta
    operator.assert_not_called()
    assert all(map(torch.equal, found, expected))


def test_another_mode_sees_the_operator_under_a_default_device_too():
    seen = []

    class Recording(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **kwargs or {})

    with torch.device("cpu"), Recording():
        fastrec.ops.fm(torch.ones(1, 3, 2))
    assert torch.ops.fastrec.fm.default in seen


def test_the_default_device_survives_an_error():
    with torch.device("meta"):
        with pytest.raises(ValueError, match="fm"):
            fastrec.ops.fm(torch.ones(3, device="cpu"))
        assert torch.empty(0).is_meta


def spy(module, name):
    return mock.patch.object(module, name, wraps=getattr(module, name))


@pytest.mark.parametrize("module", ["reference", "cpu", "gpu"])
@pytest.mark.parametrize("operation", OPERATIONS, ids=lambda kind: kind.name)
def test_formulas_and_launchers_name_their_parameters_as_the_description_does(operation, module):
    def parameters(function):
        return [name for name in inspect.signature(function).parameters if name != "route"]

    arguments = list(operation.arguments_type._fields)
    if module == "reference":
        assert parameters(operation.reference) == arguments
        return
    backends = Backends(operation.__module__)
    if not getattr(backends, f"has_{module}"):
        pytest.skip("the formula stands in for this back end")
    launchers = getattr(backends, module)
    last = ["bad_result"] if module == "gpu" and operation.reads_ids else []
    assert parameters(launchers.forward) == [*arguments, "out", *operation.intermediates, *last]
    saved = ["grad_out", *(operation.saved_type or operation.arguments_type)._fields]
    gradients = [f"grad_{name}" for name in operation.differentiable]
    if not issubclass(operation, EmbeddingOperation):
        assert parameters(launchers.backward) == [*saved, *gradients]
    elif module == "cpu":
        assert parameters(launchers.backward) == [*saved, *gradients, "rows"]
    else:
        assert parameters(launchers.backward) == [*saved, "rows", *gradients]


DESCRIPTION = """
    from typing import NamedTuple
    from torch import Tensor
    from fastrec.ops._core.checks import expect_tensor
    from fastrec.ops._core.operation import Operation

    class Arguments(NamedTuple):
        x: Tensor
        power: int

    class _Power(Operation):
        name = __name__
        arguments_type = Arguments
        differentiable = ("x",)
        dtype_from = "x"
        reference = staticmethod(lambda x, power: x**power)

        def check(self, args):
            expect_tensor(self.name, "x", args.x, "batch")

        def allocate(self, args):
            return args.x.new_empty(args.x.shape)

    _POWER = _Power()

    def power(x, power):
        return _POWER(Arguments(x, power))
"""
CPU_LAUNCHERS = """
    calls = []

    def forward(x, power, out):
        calls.append("forward")
        out.copy_(x**power)

    def backward(grad_out, x, power, grad_x):
        calls.append("backward")
        grad_x.copy_(grad_out * power * x ** (power - 1))
"""


@pytest.fixture(scope="module", params=["formula_only", "cpu_only"])
def new_operation(request, tmp_path_factory):
    """The package of an operation that has no `gpu.py`, and perhaps no `cpu.py` either."""
    folder = tmp_path_factory.mktemp("operations") / request.param
    folder.mkdir()
    (folder / "__init__.py").write_text(textwrap.dedent(DESCRIPTION))
    if request.param == "cpu_only":
        (folder / "cpu.py").write_text(textwrap.dedent(CPU_LAUNCHERS))
    with mock.patch.object(sys, "path", [str(folder.parent), *sys.path]):
        return importlib.import_module(request.param)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_missing_back_end_means_the_formula(new_operation, backend, compiled):
    backends = new_operation._POWER.backends
    calls = backends.cpu.calls if backends.has_cpu else []
    calls.clear()
    torch.compiler.reset()
    power = new_operation.power
    if compiled:
        power = torch.compile(power, fullgraph=True, backend="aot_eager")
    x = torch.tensor([2.0, 3.0], device=backend.device, requires_grad=True)
    out = power(x, 3)
    out.sum().backward()
    assert (out.tolist(), x.grad.tolist()) == ([8, 27], [12, 27])
    launched = new_operation.__name__ == "cpu_only" and backend.compiled
    assert calls == (["forward", "backward"] if launched else [])


def test_a_repeated_call_skips_the_checks_but_a_changed_one_does_not():
    with mock.patch.object(_FM, "check", wraps=_FM.check) as check:
        for _ in range(3):
            fastrec.ops.fm(torch.ones(1, 2, 1234))
        assert check.call_count == 1
        with pytest.raises(TypeError, match="has dtype"):
            fastrec.ops.fm(torch.ones(1, 2, 1234, dtype=torch.int64))
        with pytest.raises(TypeError, match="expected a dense one"):
            fastrec.ops.fm(torch.ones(1, 2, 1234).to_sparse())


def test_the_cache_of_checked_calls_is_bounded():
    for batch in range(2 * MAX_CHECKED_CALLS):
        fastrec.ops.fm(torch.ones(batch, 2, 1))
    assert 0 < len(_FM._checked_calls) <= MAX_CHECKED_CALLS


def test_a_registered_operator_refuses_a_gradient_that_no_kernel_has():
    ids, table = torch.zeros(1, 1, dtype=torch.int64), torch.ones(1, 2)
    values = torch.ones(1, 1, requires_grad=True)
    out = torch.ops.fastrec.lookup(ids, table, values, [1], [1], False, False)
    with pytest.raises(ValueError, match="no kernel has a gradient for values"):
        out.sum().backward()


def test_a_registered_operator_without_a_kernel_says_so(new_operation):
    missing = "gpu" if new_operation.__name__ == "cpu_only" else "cpu"
    name = "triton" if missing == "gpu" else fastrec.backends()[0]
    with running_on(name), pytest.raises(RuntimeError, match=f"has no {missing} kernel"):
        getattr(torch.ops.fastrec, new_operation.__name__)(torch.ones(2), 2)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ([("x", torch.Tensor), ("scale", complex)], "scale is a <class 'complex'>; expected"),
        ([("scale", float), ("x", torch.Tensor)], "x follows an option"),
    ],
)
def test_arguments_that_no_operator_can_take_are_refused(members, message):
    with pytest.raises(TypeError, match=message):
        count_tensors(typing.NamedTuple("Arguments", members))


@every_entry
def test_the_allocated_result_is_like_the_formulas(entry):
    [operation] = [kind for kind in OPERATIONS if kind.name == entry.op]
    inputs = entry.make()
    args = operation.arguments_type(*entry.arguments(inputs))
    allocated, computed = operation.allocate(None, args), entry.reference(*inputs)
    assert (allocated.shape, allocated.dtype) == (computed.shape, computed.dtype)


def test_a_compiled_graph_changes_with_the_backward_operator(monkeypatch):
    """Otherwise a cached backward pass from before an upgrade would make a call that is gone."""

    def compiled_graph():
        graphs = []

        def record(graph, example_inputs):
            graphs.append(graph.code)
            return graph

        torch.compiler.reset()
        torch.compile(fastrec.ops.fm, fullgraph=True, backend=record)(torch.ones(1, 2, 3))
        return graphs

    class Saved(typing.NamedTuple):
        f: torch.Tensor
        sums: torch.Tensor

    class WithMoreSaved(Description):
        arguments_type, saved_type, differentiable = _FM.arguments_type, Saved, _FM.differentiable

    before = compiled_graph()
    assert compiled_graph() == before
    upgraded = BackwardOperator("upgraded_backward", WithMoreSaved(), 1, allocate=None, launch=None)
    monkeypatch.setattr(_FM._forward_operator, "_backward_hash", upgraded.schema_hash)
    assert compiled_graph() != before

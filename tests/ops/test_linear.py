"""A hidden layer's GEMM with its epilogue gives what the separate operations do."""

import itertools
from functools import partial
from unittest import mock

import pytest
import torch

from fastrec import ops
from fastrec.backend import current
from fastrec.ops import linear as module
from fastrec.ops.linear import fused_linear, linear
from tests.compare import assert_close, assert_matches, evaluate
from tests.ops.test_gemm import whole_numbers

plain = torch.nn.functional.linear


@pytest.fixture(autouse=True)
def _compiled(backend):
    if not backend.compiled:
        pytest.skip("only C++ has this kernel")


def make(batch, features, units, density=0.4):
    x, grad = (torch.randn(batch, n) * (torch.rand(batch, n) < density) for n in (features, units))
    return [x.requires_grad_(), torch.randn(units, features, requires_grad=True)], grad


def layer_inputs(batch, features, units, dtype=torch.float32):
    """Draws x, weight, bias and other. Their sums are exact, so no rounding moves ReLU's kink."""
    shapes = (batch, features), (units, features), (units,), (batch, units)
    return [whole_numbers(*shape, dtype=dtype, density=0.3).requires_grad_() for shape in shapes]


def unfused(x, weight, bias, other, relu, p):
    if relu:
        return ops.relu_dropout(plain(x, weight), bias, other, p=p)
    return plain(x, weight, bias) + (0 if other is None else other)


def seeded(function):
    def call(*inputs):
        torch.manual_seed(3)
        return function(*inputs)

    return call


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
@pytest.mark.parametrize(("relu", "p"), [(False, 0.0), (True, 0.0), (True, 0.5), (True, 1.0)])
def test_each_stage_of_the_epilogue(threads, dtype, relu, p):
    threads(3)
    shapes = [(5, 3, 1), (70, 33, 151), (3, 0, 4), (0, 3, 4)]
    if dtype != torch.bfloat16:
        shapes.append((3, 9001, 300))  # Its K is split, and its sums are too large for bfloat16.
    for sizes, wanted in itertools.product(shapes, itertools.product([True, False], repeat=2)):
        x, weight, *terms = layer_inputs(*sizes, dtype)
        terms = [term if given else None for term, given in zip(terms, wanted, strict=True)]
        inputs = [x, weight, *(term for term in terms if term is not None)]
        grad = whole_numbers(sizes[0], sizes[2], dtype=dtype)
        found, expected = (
            evaluate(seeded(lambda *_, f=f: f(x, weight, *terms, relu=relu, p=p)), inputs, grad)[1]  # noqa: B023
            for f in (fused_linear, unfused)
        )
        assert all(map(torch.equal, found, expected)), (sizes, wanted)


def test_where_the_processor_has_amx_torch_multiplies_bfloat16():
    inputs = layer_inputs(70, 33, 40, torch.bfloat16)
    layer = seeded(partial(fused_linear, relu=True, p=0.5))
    with mock.patch.object(current.kernels, "has_amx", False):
        grad, expected = evaluate(layer, inputs, whole_numbers(70, 40))
    with (
        mock.patch.object(current.kernels, "has_amx", True),
        mock.patch.object(current.kernels, "matmul", side_effect=AssertionError("our GEMM ran")),
    ):
        assert not module.kernel_can_gain(*layer_inputs(512, 128, 128, torch.bfloat16)[:2])
        assert all(map(torch.equal, evaluate(layer, inputs, grad)[1], expected))


@pytest.mark.parametrize("relu", [False, True])
def test_second_derivatives_of_the_whole_layer(relu):
    shapes = (4, 3), (5, 3), (5,), (4, 5)
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    assert torch.autograd.gradgradcheck(seeded(partial(fused_linear, relu=relu, p=0.3)), inputs)


@pytest.mark.parametrize("density", [0, 0.4, 1])
@pytest.mark.parametrize(
    "layout",
    [
        lambda x: x.T.contiguous().T,
        lambda x: x.repeat_interleave(2, 1)[:, ::2],
        lambda x: torch.cat([x, torch.nan * x], 1)[:, : x.shape[1]],
        lambda x: x[:1].expand_as(x),
        lambda x: x[:, :1].expand_as(x),
    ],
)
def test_any_strides_and_density(layout, density):
    inputs, grad = make(99, 77, 83, density)
    inputs.append(torch.randn(99, 83, requires_grad=True))
    assert_matches(
        lambda x, weight, other: fused_linear(x, weight, None, other),
        lambda x, weight, other: plain(x, weight) + other,
        [layout(x) for x in inputs],
        layout(grad),
    )


def test_the_weights_gradient_over_a_very_long_batch_of_equal_rows():
    (x, weight), grad = make(1, 64, 64)
    rows = 300_000
    out = fused_linear(x.detach().expand(rows, -1), weight)
    found = torch.autograd.grad(out, weight, grad.expand(rows, -1))
    assert_close(found, [rows * grad.double().T @ x.double()])


def test_layers_reach_the_kernel_eagerly_and_compiled(backend):
    if backend.name not in module.cpu.INSTRUCTION_SETS:
        pytest.skip("here torch.mm is faster")
    torch.compiler.reset()
    for function in (linear, torch.compile(linear, fullgraph=True, backend="aot_eager")):
        inputs, grad = make(1100, 64, 64)
        with mock.patch.object(module.cpu, "_matmul", wraps=module.cpu._matmul) as product:
            assert_matches(function, plain, inputs, grad)
        assert product.call_count == 2

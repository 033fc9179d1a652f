"""Fused batch norm, ReLU and dropout give what torch's `BatchNorm1d` and `relu_dropout` do."""

import copy

import pytest
import torch
from torch import nn

from fastrec import ops
from fastrec.nn.mlp import Activation
from fastrec.ops.batch_norm import batch_norm_relu_dropout, has_kernel
from tests.compare import Calls, assert_close, error, evaluate


@pytest.fixture(autouse=True)
def _compiled(backend):
    if not backend.compiled:
        pytest.skip("only C++ has this kernel")


def make_norm(units, training=True, dtype=torch.float32):
    norm = nn.BatchNorm1d(units, momentum=0.3, dtype=dtype).train(training)
    for tensor in (norm.weight, norm.bias, norm.running_mean):
        nn.init.normal_(tensor)
    nn.init.uniform_(norm.running_var, 0.5, 2)
    return norm


def fused(x, norm, p):
    assert has_kernel(x, norm)
    torch.manual_seed(3)
    return batch_norm_relu_dropout(x, norm, p)


def results_and_exact_ones(x, norm, p):
    """Returns the result, three gradients and two running statistics, and those in float64.

    Rounding can move a value across ReLU's kink, so such a value gets no gradient on either side.
    """
    exact_norm, exact_x = copy.deepcopy(norm).double(), x.detach().double().requires_grad_()
    normalised = exact_norm(exact_x)
    torch.manual_seed(3)
    exact = ops.relu_dropout(normalised, p=p)
    grad = (torch.randn(x.shape) * (normalised.abs() > 0.01)).to(x.dtype)
    expected = evaluate(lambda *_: exact, [exact_x, *exact_norm.parameters()], grad)[1]
    found = evaluate(lambda x, *_: fused(x, norm, p), [x, *norm.parameters()], grad)[1]
    assert norm.num_batches_tracked == exact_norm.num_batches_tracked
    return (
        [*found, norm.running_mean, norm.running_var],
        [*expected, exact_norm.running_mean, exact_norm.running_var],
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("p", [0.0, 0.4])
def test_matches_torch(dtype, training, p):
    for batch, units in [(9, 1), (5, 37), (65, 16), (1021, 130)]:
        x = torch.randn(batch, units, dtype=dtype, requires_grad=True)
        assert_close(
            *results_and_exact_ones(x, make_norm(units, training, dtype), p), (batch, units)
        )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_half_inputs_are_rounded_once(dtype):
    x = torch.randn(200, 37, dtype=dtype, requires_grad=True)
    found, expected = results_and_exact_ones(x, make_norm(37), 0.2)
    assert [value.dtype for value in found[:2]] == [dtype] * 2
    assert max(map(error, found[:2], expected)) < torch.finfo(dtype).eps / 2
    assert_close(found[2:], expected[2:])


def test_strided_inputs_and_any_thread_count_give_the_same_bits(threads):
    x, grad, norm = torch.randn(4000, 70), torch.randn(4000, 70), make_norm(70)
    results = []
    for count, layout in [(1, torch.clone), (3, lambda x: x.T.contiguous().T)]:
        threads(count)
        inputs = [layout(x).requires_grad_(), *norm.parameters()]
        results.append(evaluate(lambda x, *_: fused(x, norm, 0.1), inputs, layout(grad))[1])
    assert all(map(torch.equal, *results))


def test_a_large_offset_keeps_the_variance_and_a_constant_unit_gives_its_bias():
    x = torch.randn(5000, 4) + 1000
    x[:, 0] = 0.1
    norm = nn.BatchNorm1d(4, momentum=1.0)
    nn.init.constant_(norm.bias, 0.25)
    assert (fused(x, norm, 0.0)[:, 0] == 0.25).all()
    assert_close([norm.running_var], [x.double().var(0)])


def test_a_value_that_is_not_finite_reaches_its_unit_alone():
    x = torch.randn(100, 3)
    x[70, 1] = torch.inf
    assert fused(x, make_norm(3), 0.5).isnan().sum(0).tolist() == [0, 100, 0]


@pytest.mark.parametrize("training", [True, False])
def test_second_derivatives_and_each_gradient_alone(training):
    norm = make_norm(3, training, torch.float64)
    inputs = [torch.randn(5, 3, dtype=torch.float64, requires_grad=True), *norm.parameters()]
    assert torch.autograd.gradgradcheck(lambda x, *_: fused(x, norm, 0.3), inputs)
    grad, (_, *expected) = evaluate(lambda x, *_: fused(x, norm, 0.3), inputs)
    for wanted, gradient in zip(inputs, expected, strict=True):
        for tensor in inputs:
            tensor.requires_grad_(tensor is wanted)
        assert torch.equal(
            evaluate(lambda x, *_: fused(x, norm, 0.3), inputs, grad)[1][1], gradient
        )


@pytest.mark.parametrize(
    "options", [{}, {"momentum": None}, {"affine": False}, {"track_running_stats": False}], ids=str
)
def test_a_layer_takes_the_kernel_unless_its_norm_has_other_settings(options):
    activation, x = Activation(6, 0.0, True), torch.randn(40, 6, requires_grad=True)
    activation.norm = nn.BatchNorm1d(6, **options)
    expected = copy.deepcopy(activation.norm)(x).relu()
    out = activation(x)
    assert ("fastrec_batch_norm" in out.grad_fn.name()) == (not options)
    assert_close([out], [expected])


def test_bad_inputs_get_torchs_errors():
    activation = Activation(6, 0.0, True)
    with pytest.raises(ValueError, match="more than 1 value per channel"):
        activation(torch.ones(1, 6))
    with pytest.raises(RuntimeError, match="running_mean should contain 5 elements"):
        activation(torch.ones(4, 5))


@pytest.mark.parametrize("training", [True, False])
def test_a_mode_gets_the_same_function_from_other_operations(training):
    x = torch.randn(65, 16, requires_grad=True)
    with Calls():
        assert_close(*results_and_exact_ones(x, make_norm(16, training), 0.3))

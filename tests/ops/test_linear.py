"""The GEMM that skips zeros gives what torch's does."""

from unittest import mock

import pytest
import torch

from fastrec.ops import linear as module
from fastrec.ops.linear import linear, zero_skipping_linear
from tests.compare import assert_close, assert_matches, evaluate, in_float64

plain = torch.nn.functional.linear


@pytest.fixture(autouse=True)
def _compiled(backend):
    if not backend.compiled:
        pytest.skip("only C++ has this kernel")


def make(batch, features, units, density=0.4):
    x, grad = (torch.randn(batch, n) * (torch.rand(batch, n) < density) for n in (features, units))
    return [x.requires_grad_(), torch.randn(units, features, requires_grad=True)], grad


@pytest.mark.parametrize("count", [1, 2, 5])
def test_any_size_without_torchs_product(threads, count):
    threads(count)
    widths = [(65, 70, 64 + 8 * i + i % 3) for i in range(10)]
    for sizes in [(64, 1, 64), (1100, 403, 129), (130, 9, 257), (70, 1025, 64), *widths]:
        inputs, grad = make(*sizes)
        with mock.patch("torch.mm", side_effect=AssertionError("no kernel ran")):
            _, found = evaluate(zero_skipping_linear, inputs, grad)
            assert all(map(torch.equal, found, evaluate(zero_skipping_linear, inputs, grad)[1]))
        assert_close(found, in_float64(plain, inputs, grad), sizes)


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
    assert_matches(zero_skipping_linear, plain, [layout(x) for x in inputs], layout(grad))


def test_the_weights_gradient_over_a_very_long_batch_of_equal_rows():
    (x, weight), grad = make(1, 64, 64)
    rows = 300_000
    out = zero_skipping_linear(x.detach().expand(rows, -1), weight)
    found = torch.autograd.grad(out, weight, grad.expand(rows, -1))
    assert_close(found, [rows * grad.double().T @ x.double()])


@pytest.mark.parametrize("poison", [torch.nan, torch.inf], ids=str)
def test_a_zero_times_a_value_that_is_not_finite_is_not_skipped(poison):
    for target in range(3):
        inputs, grad = make(99, 77, 83)
        [*inputs, grad][target].detach()[70, 69] = poison
        pairs = zip(
            *(evaluate(f, inputs, grad)[1] for f in (zero_skipping_linear, plain)), strict=True
        )
        for ours, theirs in pairs:
            torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4, equal_nan=True)


def test_layers_reach_the_kernel_eagerly_and_compiled(backend):
    if backend.name not in module.cpu.INSTRUCTION_SETS:
        pytest.skip("here torch.mm is faster")
    torch.compiler.reset()
    for function in (linear, torch.compile(linear, fullgraph=True, backend="aot_eager")):
        inputs, grad = make(1100, 64, 64)
        with mock.patch.object(module.cpu, "_gemm", wraps=module.cpu._gemm) as product:
            assert_matches(function, plain, inputs, grad)
        assert product.call_count == 3

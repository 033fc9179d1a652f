"""What is particular to single operations: identities, and inputs that make sums cancel."""

from functools import partial
from unittest import mock

import pytest
import torch

from fastrec import ops
from fastrec.backend import current
from tests.compare import assert_close, assert_matches, error, evaluate, in_float64
from tests.ops.entries import ROUTES, oracle_of


def routes_of(op, **options):
    chosen = [r for r in ROUTES if r.op == op and options.items() <= r.options.items()]
    return pytest.mark.parametrize("route", chosen, ids=str, indirect=True)


@routes_of("ipnn", squared=True)
def test_ipnn_weights_all_inner_products_by_theta_theta_transposed(route, backend):
    def weighted(f, theta):
        return torch.einsum("bij,dij->bd", f @ f.mT, theta[:, :, None] * theta[:, None, :])

    assert_matches(route, weighted, route.make((9, 7, 5, 11), device=backend.device))


def test_opnn_with_rank_one_weights_is_a_squared_projection(backend):
    def ours(f, theta):
        return ops.opnn(f, theta[:, :, None] * theta[:, None, :])

    inputs = [
        torch.randn(s, device=backend.device, requires_grad=True) for s in [(9, 7, 5), (4, 5)]
    ]
    assert_matches(ours, lambda f, theta: (f.sum(1) @ theta.T).square(), inputs)


@routes_of("ipnn", squared=False)
def test_ipnn_norm_has_a_zero_gradient_at_zero(route, backend):
    f, theta = route.make(device=backend.device)
    f.detach()[0] = 0
    theta.detach()[1] = 0
    _, (out, df, dtheta) = evaluate(route, [f, theta])
    assert not any(x.any() for x in (out[0], out[:, 1], df[0], dtheta[1]))
    assert df.isfinite().all()
    assert dtheta.isfinite().all()


@routes_of("ipnn")
def test_ipnn_is_accurate_where_fields_nearly_cancel(route, backend):
    f = torch.randn(9, 1, 16) + torch.randn(9, 2, 16) / 1000
    theta = torch.tensor([[1.0, -1.0], [2.0, -2.0]])
    out = route(f.to(backend.device), theta.to(backend.device))
    assert_close([out], [route.reference(f.double(), theta.double())])


@routes_of("ipnn")
@pytest.mark.parametrize("shared_by", ["every row", "one row", "half the units"])
def test_ipnn_gradients_where_fields_share_a_large_offset(route, backend, shared_by):
    f, theta = torch.randn(24, 8, 16), torch.randn(20, 8)
    shifted = f[:1] if shared_by == "one row" else f
    shifted += 100 * torch.randn(16).sign()
    centered = theta[::2] if shared_by == "half the units" else theta
    centered -= centered.mean(1, keepdim=True)
    grad = torch.randn(24, 20)
    if shared_by == "every row":
        grad -= grad.mean(0)  # as after batch norm, which hides the offset in the summed products
    inputs = [x.to(backend.device).requires_grad_() for x in (f, theta)]
    assert_matches(route, route.reference, inputs, grad)


@routes_of("ipnn", squared=True)
def test_ipnn_backward_is_not_repeated_for_ordinary_embeddings(route, backend):
    if not route.packed:
        pytest.skip("only the packed C++ route is ever repeated")
    f, theta = route.make(route.large[0])
    with mock.patch.object(current, "kernels", wraps=current.kernels) as kernels:
        evaluate(route, [f + 1, theta])
    assert kernels.ipnn_backward.call_count == 1


@routes_of("ipnn")
def test_ipnn_keeps_infinity(route, backend):
    f, theta = route.make(device=backend.device)
    f.detach()[2, 1, 0] = -torch.inf
    assert (route(f, theta)[2] == torch.inf).all()


@pytest.mark.parametrize("place", [0, 5, 38])
@pytest.mark.parametrize(
    ("op", "shapes"),
    [("fm", [(20, 39, 8)]), ("fm_dense", [(20, 39), (39, 8)]), ("fm_dense", [(9, 39), (39, 30)])],
)
def test_one_field_a_million_times_the_others(backend, op, shapes, place):
    inputs = [torch.randn(shape, device=backend.device) for shape in shapes]
    inputs[0][:, place] *= 1e6
    inputs = [x.requires_grad_() for x in inputs]
    grad, values = evaluate(getattr(ops, op), inputs)
    oracle = partial(oracle_of("fm"), reduce=True) if op == "fm" else oracle_of("fm_dense")
    expected = in_float64(oracle, inputs, grad)
    assert_close(values, expected)
    # The large field's own gradient is tiny beside the others, and would hide in their norm.
    assert error(values[1][:, place], expected[1][:, place]) < 1e-5


def test_fm_dense_with_one_huge_factor_or_one_lone_feature(backend):
    z, v = torch.randn(20, 39, device=backend.device), torch.randn(39, 8, device=backend.device)
    v[7] *= 1e6
    assert_matches(ops.fm_dense, oracle_of("fm_dense"), [z.requires_grad_(), v.requires_grad_()])
    assert not ops.fm_dense(3.7 * torch.eye(39, device=backend.device), v).any()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_every_half_value_is_read_and_rounded_as_torch_does(backend, dtype):
    if not backend.compiled:
        pytest.skip("only the C++ kernels have their own conversions")
    every = torch.arange(-(2**15), 2**15).short().view(dtype)
    for other in (torch.ones_like(every), every[torch.randperm(2**16)]):
        out = ops.fm(torch.stack([every, other])[None], reduce=False)[0]
        torch.testing.assert_close(out, every * other, rtol=0, atol=0, equal_nan=True)

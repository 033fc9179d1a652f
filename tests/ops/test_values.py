"""The contract, part one: every back end gives the right numbers."""

import math
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fastrec.backend import current
from tests.compare import assert_close, assert_matches, error, evaluate, in_float64
from tests.ops.entries import ROUTES

HALVES = [torch.bfloat16, torch.float16]
# Over this many values, the errors of two equally accurate results have a ratio of 1 ± 0.04. One
# rounding more than a single one makes it 1.41, and one more than two makes it 1.22.
POOLED_VALUES, MAX_ERROR_RATIO = 2048, 1.15
# The variants that take other inputs than their workload's use no dot products.
WITH_BFLOAT16_PRODUCTS = [
    x for x in ROUTES if x.contract.bfloat16_products and x.inputs == x.workload.inputs
]


def test_matches_a_literal_loop_over_pairs(route, backend):
    inputs = route.make(device=backend.device)
    assert_matches(route, route.oracle, inputs)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_awkward_sizes(route, backend, dtype):
    for sizes in route.awkward:
        assert_matches(route, route.reference, route.make(sizes, dtype, backend.device))


@settings(derandomize=True, max_examples=12, deadline=None, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_drawn_sizes(route, backend, data):
    if not backend.compiled:
        pytest.skip("every new size would be interpreted or compiled")
    sizes = data.draw(st.tuples(*[st.integers(1, 70)] * len(route.axes)))
    assert_matches(route, route.reference, route.make(sizes, torch.float64))
    # A result of a few numbers can be near zero by chance, where no ratio of norms holds.
    assert_matches(route, route.reference, route.make([size + 3 for size in sizes]))


def test_zero_or_one_on_any_axis(route, backend):
    for sizes in route.edge_sizes():
        assert_matches(route, route.reference, route.make(sizes, device=backend.device))


@pytest.mark.parametrize(("count", "dtype"), [(1, "float64"), (2, "float32"), (5, "float32")])
def test_large_sizes_on_any_thread_count(route, backend, threads, count, dtype):
    if not (backend.compiled or (backend.name == "cuda" and count == 2)):
        pytest.skip("too slow to interpret, and only the C++ kernels split work among threads")
    threads(count)
    for sizes in route.large:
        inputs = route.make(sizes, getattr(torch, dtype), backend.device)
        grad, first = evaluate(route, inputs)
        assert all(map(torch.equal, first, evaluate(route, inputs, grad)[1])), "bits differ"
        threads(2)
        assert_close(first, in_float64(route.reference, inputs, grad), sizes)
        threads(count)


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_half_types_are_no_worse_than_eager(route, backend, dtype):
    draw = partial(route.make, route.awkward[0], dtype, backend.device)
    # The seed fixes the draw on a CPU. On a GPU, the incoming gradient depends on the card.
    values = POOLED_VALUES if backend.device == "cuda" else 1
    assert_no_worse_than_eager(route, route, draw, dtype, values)


@pytest.mark.parametrize("dtype", HALVES, ids=str)
def test_a_kernel_that_rounds_once_more_than_eager_is_noticed(dtype):
    """A draw has only eight values, too few to tell the two apart."""
    plain = SimpleNamespace(eager=torch.mul, reference=torch.mul)

    def draw():
        return [torch.randn(8, dtype=dtype, requires_grad=True) for _ in range(2)]

    def rounds_twice(x, y):
        return ((x.float() * 1.37).to(dtype).float() * y / 1.37).to(dtype)

    assert_no_worse_than_eager(lambda x, y: (x.float() * y).to(dtype), plain, draw, dtype)
    with pytest.raises(AssertionError, match="times eager's error"):
        assert_no_worse_than_eager(rounds_twice, plain, draw, dtype)


@pytest.mark.parametrize("entry", WITH_BFLOAT16_PRODUCTS, ids=str)
@pytest.mark.parametrize("products", ["float32", "bfloat16 pairs"])
def test_large_bfloat16_products_are_no_worse_than_eager(entry, products):
    """bfloat16 dot products take two values at a time, from sides of 16. Odd sides leave one."""
    paired = getattr(current.kernels, "has_bfloat16_products", False)
    if paired != (products == "bfloat16 pairs"):
        pytest.skip(f"this processor does not multiply bfloat16 values as {products}")
    for sizes in entry.contract.bfloat16_products:
        with entry.route():
            draw = partial(entry.make, sizes, torch.bfloat16)
            assert_no_worse_than_eager(entry, entry, draw, torch.bfloat16, values=1)


def assert_no_worse_than_eager(function, formulas, draw, dtype, values=POOLED_VALUES):
    """Compares root-mean-square errors, pooled over draws until each tensor has had `values`."""
    errors, seen = [], 0  # The errors are by draw, then by tensor: ours and eager's.
    while seen < values:
        inputs = draw()
        grad, ours = evaluate(function, inputs)
        _, eager = evaluate(formulas.eager, inputs, grad)
        exact = in_float64(formulas.reference, inputs, grad)
        assert all(value.dtype == dtype for value in ours)
        triples = zip(ours, eager, exact, strict=True)
        errors.append([(error(x, truth), error(y, truth)) for x, y, truth in triples])
        seen += min(value.numel() for value in ours)
    limit = MAX_ERROR_RATIO if values > 1 else 1  # A single draw is fixed by the seed.
    for index, (own, theirs) in enumerate(torch.tensor(errors).norm(dim=0)):
        assert own <= limit * theirs, f"tensor {index}: {own / theirs} times eager's error"


def _reversed_axes(x):
    order = list(reversed(range(x.dim())))
    return x.permute(order).contiguous().permute(order)


def _sliced(x, step):
    storage = x.new_full(
        [step * size + 2 for size in x.shape], torch.nan if x.is_floating_point() else -9
    )
    return storage[tuple(slice(1, 1 + step * size, step) for size in x.shape)].copy_(x)


LAYOUTS = {
    "reversed": _reversed_axes,
    "window": partial(_sliced, step=1),
    "stepped": partial(_sliced, step=2),
    "first axis repeated": lambda x: x[:1].expand_as(x),
    "last axis repeated": lambda x: x[..., :1].expand_as(x),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_any_strides_give_what_contiguous_copies_do(route, backend, dtype):
    for name, layout in LAYOUTS.items():
        made = route.make(route.awkward[0] if backend.compiled else None, dtype, backend.device)
        inputs = [layout(x.detach()).requires_grad_(x.requires_grad) for x in made]
        grad = layout(torch.randn_like(route(*made)))
        before = [x.clone() for x in (*inputs, grad)]
        _, strided = evaluate(route, inputs, grad)
        _, dense = evaluate(route, [x.contiguous() for x in inputs], grad.contiguous())
        for value, expected in zip(strided, dense, strict=True):
            assert error(value, expected) < 8 * torch.finfo(dtype).eps, name
        assert all(map(torch.equal, before, (*inputs, grad))), "an input was overwritten"


def test_gradient_of_a_sum(route, backend):
    inputs = route.make(device=backend.device)
    assert_matches(lambda *x: route(*x).sum(), lambda *x: route.reference(*x).sum(), inputs)


def test_each_gradient_alone(route, backend):
    sizes = route.large[0] if backend.compiled else route.small
    for wanted in range(len(route.inputs)):
        inputs = route.make(sizes, device=backend.device)
        if inputs[wanted].requires_grad:
            inputs = [x.requires_grad_(i == wanted) for i, x in enumerate(inputs)]
            assert_matches(route, route.reference, inputs)


@pytest.mark.parametrize("poison", [torch.nan, torch.inf], ids=str)
def test_non_finite_values_reach_what_they_do_in_pytorch(route, backend, poison):
    if not route.has_kernel(backend):
        pytest.skip("the formula is PyTorch")
    for target in range(len(route.inputs) + 1):
        inputs = route.make(device=backend.device)
        grad = torch.randn_like(route(*inputs))
        tensor = [*inputs, grad][target].detach()
        if not tensor.is_floating_point():
            continue
        tensor[tuple(min(1, size - 1) for size in tensor.shape)] = poison
        _, values = evaluate(route, inputs, grad)
        # Under a maximum, a formula also makes the losing positions' gradients NaN, by 0 * NaN.
        exact = route.oracle if route.workload.has_argmax else route.reference
        expected = in_float64(exact, inputs, grad)
        usual = in_float64(route.eager, inputs, grad)
        for value, truth, other in zip(values, expected, usual, strict=True):
            # The usual FM formulas also make a feature's own gradient NaN, by x - x.
            value, non_finite = value.cpu(), ~truth.isfinite()
            finite = other.isfinite() & truth.isfinite()
            assert not value[non_finite].isfinite().any(), target
            assert_close([value[finite]], [truth[finite]], target)
            if math.isnan(poison):
                assert value[non_finite].isnan().all(), target


def test_sums_over_a_long_batch_of_equal_rows(route, backend):
    """Rounding errors all point one way here, so a plain running sum drifts."""
    if not (backend.compiled and route.has_kernel(backend)):
        pytest.skip("this is for the C++ kernels; Triton's would be too slow to interpret")
    if route.route_name in route.contract.short_batch_routes:
        pytest.skip("this route is for a few rows only")
    first, *rest = route.make(route.contract.long_batch_row or (1, *route.small[1:]))
    many = first.detach().expand(65536, *first.shape[1:])
    inputs = [many.requires_grad_(first.requires_grad), *rest]
    assert_matches(lambda *x: route(*x).mean(), lambda *x: route.reference(*x).mean(), inputs)

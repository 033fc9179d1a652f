"""Fuzzing with drawn shapes, strides, dtypes and invalid arguments.

`make test-sanitized` runs these under AddressSanitizer, so each tensor's storage ends exactly where
its last value does.
"""

import contextlib
import os

import pytest
import torch
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from fastrec import optim
from fastrec.ops._core.checks import FLOATS, IDS
from tests.compare import evaluate, in_float64
from tests.conftest import NAMES, running_on
from tests.ops.entries import ENTRIES

drawn = settings(
    derandomize=True,
    max_examples=int(os.environ.get("FASTREC_EXAMPLES", 6)),
    deadline=None,
    phases=[Phase.generate],  # shrinking so many draws takes minutes
    suppress_health_check=list(HealthCheck),
)
EXTREME_INTEGERS = st.sampled_from(
    [-(2**63), -(2**31), -2, -1, 0, 1, 7, 2**31 - 1, 2**32, 2**63 - 1]
)
ENTRIES_WITH_IDS = [entry for entry in ENTRIES if not entry.make()[0].is_floating_point()]


@pytest.fixture(params=NAMES[:3])
def backend(request):
    with running_on(request.param) as chosen:
        yield chosen


def with_drawn_strides(data, tensor):
    """Copies the tensor with its axes in any order, with gaps or repeats, at any offset."""
    strides, step = [0] * tensor.dim(), data.draw(st.sampled_from([1, 1, 2]))
    for axis in data.draw(st.permutations(range(tensor.dim())[::-1])):
        strides[axis] = step
        step = step * tensor.shape[axis] + data.draw(st.sampled_from([0, 0, 3]))
    start = data.draw(st.integers(0, 3))
    end = start + sum(max(size - 1, 0) * x for size, x in zip(tensor.shape, strides, strict=True))
    moved = (
        tensor.new_zeros(end + 1).as_strided(tensor.shape, strides, start).copy_(tensor.detach())
    )
    if data.draw(st.integers(0, 4)) == 4:
        moved = moved[:1].expand_as(moved)
    return moved.requires_grad_(tensor.requires_grad)


def drawn_inputs(data, entry, least=0):
    """Draws inputs of -1, 0 and 1, whose sums float32 holds exactly."""
    sizes = [
        data.draw(
            st.integers(max(least, axis in entry.contract.never_zero), 70 if axis == "B" else 35)
        )
        for axis in entry.axes
    ]
    dtype, id_dtype = data.draw(st.sampled_from(FLOATS)), data.draw(st.sampled_from(IDS))
    inputs = [
        x.detach().clamp(-1, 1).round().requires_grad_() if x.requires_grad else x.to(id_dtype)
        for x in entry.make(sizes, dtype)
    ]
    return [with_drawn_strides(data, x) for x in inputs]


@drawn
@given(data=st.data())
def test_any_shape_layout_and_dtype_gives_the_formula(route, backend, data):
    inputs = drawn_inputs(data, route)
    grad = with_drawn_strides(data, torch.randn_like(route(*inputs)).sign().detach())
    _, values = evaluate(route, inputs, grad)
    for value, truth in zip(values, in_float64(route.reference, inputs, grad), strict=True):
        rounding = max(torch.finfo(value.dtype).eps, 1e-5) * (1 + truth.norm())
        assert (value - truth).norm() <= rounding


@pytest.mark.parametrize("entry", ENTRIES_WITH_IDS, ids=str)
@drawn
@given(data=st.data())
def test_an_id_out_of_range_is_refused_wherever_it_is(entry, backend, data):
    ids, *rest = drawn_inputs(data, entry, least=1)
    ids, limits = ids.clone(), torch.iinfo(ids.dtype)
    bad = st.integers(limits.min, -2) | st.integers(len(rest[0]), limits.max)
    ids[tuple(data.draw(st.integers(0, size - 1)) for size in ids.shape)] = value = data.draw(bad)
    with pytest.raises(IndexError, match=f" {value} in row"):
        entry(ids, *rest)


class OperatorCalls(TorchDispatchMode):
    """Records the calls of fastrec's registered operators, with their arguments."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace == "fastrec":
            self.calls.append((func, args))
        return func(*args, **(kwargs or {}))


def corrupted(data, value):
    """Draws a wrong value for one argument of a registered operator."""
    if isinstance(
        value, list
    ):  # with the same sum, so that a check of the total alone would pass it
        shift = data.draw(st.integers(-50, 50))
        return [value[0] - shift, *value[1:-1], value[-1] + shift]
    if isinstance(value, int) and not isinstance(value, bool):
        return data.draw(EXTREME_INTEGERS)
    if not isinstance(value, torch.Tensor | None):
        return value
    value = torch.ones(1) if value is None else value.detach()
    how = data.draw(st.sampled_from(["shape", "rank", "dtype", "values", "none"]))
    if how == "shape":
        return value.new_zeros([max(0, n + data.draw(st.integers(-2, 1))) for n in value.shape])
    if how == "rank":
        return value.new_zeros(data.draw(st.lists(st.integers(0, 5), max_size=5)))
    if how == "dtype":
        return value.to(data.draw(st.sampled_from([*FLOATS, *IDS, torch.uint8])))
    return (
        torch.full(value.shape, data.draw(EXTREME_INTEGERS)).to(value.dtype)
        if how == "values"
        else None
    )


@drawn
@given(data=st.data())
def test_registered_operators_corrupt_no_memory_whatever_they_are_given(route, backend, data):
    if not route.has_kernel(backend):
        pytest.skip("without a kernel, the registered operators are never called")
    inputs = drawn_inputs(data, route, least=1)
    with OperatorCalls() as seen:
        grad, expected = evaluate(route, inputs)
    for operator, args in seen.calls:
        for place, value in enumerate(args):
            changed = [*args[:place], corrupted(data, value), *args[place + 1 :]]
            refusals = ValueError, TypeError, IndexError, RuntimeError, MemoryError
            with torch.no_grad(), contextlib.suppress(*refusals):
                operator(*changed)
    assert len(seen.calls) == 2
    assert all(map(torch.equal, evaluate(route, inputs, grad)[1], expected))


@drawn
@given(data=st.data(), rows=st.lists(EXTREME_INTEGERS | st.integers(0, 7), min_size=1, max_size=40))
def test_an_optimizer_updates_the_rows_named_or_refuses_them_all(backend, data, rows):
    dtype, dim = data.draw(st.sampled_from(FLOATS)), data.draw(st.integers(1, 40))
    weight = torch.zeros(8, dim, dtype=dtype, requires_grad=True)
    values = with_drawn_strides(data, torch.ones(len(rows), dim, dtype=dtype))
    weight.grad = torch.sparse_coo_tensor([rows], values, weight.shape, check_invariants=False)
    valid = all(0 <= row < 8 for row in rows)
    with contextlib.nullcontext() if valid else pytest.raises(IndexError):
        optim.SGD([weight], lr=1.0, momentum=0.5).step()
    counts = [rows.count(row) * valid for row in range(8)]
    assert torch.equal(-weight, torch.tensor(counts, dtype=dtype)[:, None].expand(8, dim))

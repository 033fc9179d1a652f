"""Each route of each C++ kernel matches the formula, and is the default for the shapes it suits."""

import contextlib
import math
import re
from functools import partial
from pathlib import Path
from unittest import mock

import pytest
import torch

import fastrec
from fastrec import ops
from fastrec.backend import current
from fastrec.ops.linear import fused_linear
from fastrec.ops.linear.cpu import has_own_gemm
from tests.compare import assert_close, error, evaluate, in_float64


@pytest.fixture(autouse=True)
def _compiled(backend):
    if not backend.compiled:
        pytest.skip("these are the routes of the C++ kernels")


class RouteRecorder:
    """Stands in for the kernels. It records each route that runs, and can force one."""

    def __init__(self, kernels, forced):
        self.kernels, self.forced, self.ran = kernels, forced, []

    def __getattr__(self, name):
        attribute = getattr(self.kernels, name)
        return partial(self._call, attribute) if callable(attribute) else attribute

    def _call(self, kernel, first, *rest):
        if not isinstance(first, str):  # this kernel has no routes
            return kernel(first, *rest)
        route = self.forced or first
        result = kernel(route, *rest)
        self.ran.append(result if isinstance(result, str) else route)
        return result


@contextlib.contextmanager
def routes_run(forced=None):
    """Gives the list of the routes that run inside the block."""
    recorder = RouteRecorder(current.kernels, forced)
    with mock.patch.object(current, "kernels", recorder):
        yield recorder.ran


def lookup(ids, table, mode):
    """Takes fields of equal size, which have one column for "sum" and two for "mean"."""
    width = 1 if mode == "sum" else 2
    fields = ids.shape[1] // width
    sizes = [len(table) // fields] * fields
    return ops.lookup(ids, table, sizes, widths=[width] * fields, mode=mode)


def lookup_inputs(width):
    return lambda B, N, M: [torch.randint(9, (B, N * width)), torch.randn(9 * N, M)]


def with_zeros(*shape):
    return torch.randn(shape) * (torch.rand(shape) < 0.3)


def normal(*layouts):
    """Returns a maker of inputs. Each layout has a letter for each axis, and P counts the pairs."""

    def make(**sizes):
        sizes["P"] = math.comb(sizes.get("N", 0), 2)
        return [torch.randn([sizes[axis] for axis in layout]) for layout in layouts]

    return make


# Each operation's function, and the maker of its inputs.
CALLS = {
    "fm": (ops.fm, normal("BNM")),
    "fm-vector": (partial(ops.fm, reduce=False), normal("BNM")),
    "fm_dense": (ops.fm_dense, normal("BN", "NM")),
    "ipnn": (ops.ipnn, normal("BNM", "DN")),
    "ipnn-norm": (partial(ops.ipnn, squared=False), normal("BNM", "DN")),
    "opnn": (ops.opnn, normal("BNM", "DMM")),
    "pair_inner": (ops.pair_inner, normal("BNM")),
    "pair_product": (ops.pair_product, normal("BNM")),
    "pair_kernel": (ops.pair_kernel, normal("BNM", "MPM")),
    "pair_kernel-diagonal": (ops.pair_kernel, normal("BNM", "PM")),
    "ffm-all": (partial(ops.ffm, reduce="all"), normal("BNNM")),
    "ffm-dim": (partial(ops.ffm, reduce="dim"), normal("BNNM")),
    "ffm-none": (partial(ops.ffm, reduce="none"), normal("BNNM")),
    "lookup": (partial(lookup, mode="sum"), lookup_inputs(width=1)),
    "lookup-mean": (partial(lookup, mode="mean"), lookup_inputs(width=2)),
    "linear": (fused_linear, lambda B, N, D: [with_zeros(B, N), torch.randn(D, N)]),
}


def prepare(name, sizes, dtype=torch.float32):
    """Returns the function and its inputs, for sizes such as "B=5 N=4 M=3"."""
    function, make = CALLS[name]
    inputs = make(**{axis: int(size) for axis, size in re.findall(r"(\w)=(\d+)", sizes)})
    return function, [x.to(dtype).requires_grad_() if x.is_floating_point() else x for x in inputs]


# Sizes that cross the edges of tiles, and that lie on both sides of the limits between routes.
FIELDS = ["B=1 N=2 M=1", "B=3 N=13 M=37", "B=70 N=3 M=2", "B=203 N=18 M=10"]
SCALARS = ["B=1 N=2 M=1", "B=2100 N=39 M=1"]
FEW_UNITS = ["B=1 N=2 M=1 D=1", "B=3 N=13 M=37 D=64", "B=203 N=18 M=10 D=21"]
UNITS = [*FEW_UNITS, "B=35 N=5 M=3 D=131"]
DENSE = ["B=1 N=2 M=1", "B=5 N=301 M=37", "B=203 N=67 M=10"]
FORCED = [
    (["fm", "fm-vector"], ["strips"], FIELDS + SCALARS),
    (["fm", "fm-vector"], ["lanewise"], SCALARS),
    (["fm_dense"], ["gemm", "by_features"], DENSE),
    (["ipnn", "ipnn-norm", "opnn"], ["direct", "packed"], UNITS),
    (["ipnn", "ipnn-norm"], ["few_units"], FEW_UNITS),
    (["pair_inner", "pair_product"], ["by_rows", "lanewise"], FIELDS),
    (["ffm-all", "ffm-dim", "ffm-none"], ["by_rows", "lanewise"], FIELDS),
    (["pair_kernel"], ["by_pairs", "lanewise"], FIELDS),
    (["pair_kernel-diagonal"], ["lanewise"], FIELDS),
    (["lookup"], ["copy", "pool"], FIELDS),
    (["lookup-mean"], ["pool"], FIELDS),
    (["linear"], ["zero_skipping", "gemm"], ["B=64 N=1 D=64", "B=99 N=131 D=83"]),
]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("name", "forced", "all_sizes"),
    [
        pytest.param(name, route, all_sizes, id=f"{name}-{route}")
        for names, routes, all_sizes in FORCED
        for name in names
        for route in routes
    ],
)
def test_a_forced_route_matches_the_formula(name, forced, all_sizes, dtype, threads):
    if name == "linear" and not has_own_gemm(dtype):
        pytest.skip("torch multiplies this dtype")
    for sizes in all_sizes:
        function, inputs = prepare(name, sizes, dtype)
        with fastrec.use_backend("reference"):
            grad, _ = evaluate(function, inputs)
            expected = in_float64(function, inputs, grad)
        for count in (1, 3):
            threads(count)
            with routes_run(forced) as ran:
                _, values = evaluate(function, inputs, grad)
            assert set(ran) == {forced}
            if dtype == torch.bfloat16:
                assert max(map(error, values, expected)) < torch.finfo(dtype).eps, sizes
            else:
                assert_close(values, expected, sizes)


# The routes of the forward and then the backward pass, leaving out a kernel that has only one.
DEFAULTS = [
    ("fm", "B=256 N=39 M=10", ["strips", "strips"]),
    ("fm", "B=256 N=39 M=1", ["lanewise", "lanewise"]),
    ("fm_dense", "B=256 N=100 M=32", ["gemm"]),
    ("fm_dense", "B=8 N=100 M=32", ["by_features"]),
    ("ipnn", "B=256 N=39 M=4 D=200", ["direct", "direct"]),
    ("ipnn", "B=256 N=39 M=10 D=16", ["few_units", "few_units"]),
    ("ipnn", "B=256 N=39 M=1 D=16", ["direct", "direct"]),
    ("ipnn", "B=256 N=10 M=64 D=200", ["packed", "packed"]),
    ("opnn", "B=256 N=39 M=16 D=100", ["packed", "packed"]),
    ("opnn", "B=8 N=39 M=16 D=100", ["direct", "direct"]),
    ("pair_inner", "B=256 N=39 M=10", ["lanewise", "lanewise"]),
    ("pair_inner", "B=256 N=26 M=64", ["lanewise", "by_rows"]),
    ("pair_inner", "B=1 N=39 M=10", ["by_rows", "by_rows"]),
    ("pair_product", "B=256 N=10 M=16", ["by_rows", "by_rows"]),
    ("pair_product", "B=256 N=3 M=2", ["lanewise", "lanewise"]),
    ("pair_kernel", "B=256 N=10 M=10", ["lanewise", "lanewise"]),
    ("pair_kernel", "B=16 N=10 M=32", ["by_pairs", "by_pairs"]),
    ("pair_kernel-diagonal", "B=16 N=10 M=32", ["lanewise", "lanewise"]),
    ("ffm-all", "B=256 N=10 M=4", ["by_rows", "by_rows"]),
    ("ffm-all", "B=256 N=10 M=1", ["lanewise", "lanewise"]),
    ("lookup", "B=256 N=39 M=10", ["copy"]),
    ("lookup-mean", "B=256 N=39 M=10", ["pool"]),
    # The gradient of the output is dense here, so only the two GEMMs with x have zeros to skip.
    ("linear", "B=256 N=200 D=128", ["zero_skipping", "gemm", "zero_skipping"]),
]


@pytest.mark.parametrize(("name", "sizes", "expected"), DEFAULTS)
def test_the_default_route_of_a_typical_shape(name, sizes, expected):
    with routes_run() as ran:
        evaluate(*prepare(name, sizes))
    assert ran == expected


@pytest.mark.parametrize(
    ("name", "sizes", "forced"),
    [
        ("fm", "B=5 N=4 M=2", "lanewise"),
        ("ipnn", "B=5 N=4 M=3 D=65", "few_units"),
        ("pair_kernel-diagonal", "B=5 N=4 M=3", "by_pairs"),
        ("lookup-mean", "B=5 N=4 M=3", "copy"),
        ("pair_inner", "B=5 N=4 M=3", "packed"),
        ("opnn", "B=5 N=4 M=3 D=2", "automatic"),
        ("fm", "B=5 N=4 M=3", "no such name"),
    ],
)
def test_a_route_that_cannot_serve_the_arguments_is_refused(name, sizes, forced):
    function, inputs = prepare(name, sizes)
    with routes_run(forced), pytest.raises(ValueError, match=r"^route is not"):
        function(*inputs)


def test_every_route_is_forced_and_is_some_default():
    header = Path(__file__).parents[2] / "csrc/kernels.h"
    if not header.exists():
        pytest.skip("the C++ source is not beside these tests")
    members = re.search(r"enum class Route \{(.*?)\}", header.read_text(), re.DOTALL)[1]
    declared = set(re.findall(r"\w+", members)) - {"automatic"}
    assert {route for _, routes, _ in FORCED for route in routes} == declared
    assert {route for _, _, routes in DEFAULTS for route in routes} == declared

import pytest

from tests.ops.entries import ROUTES


@pytest.fixture(autouse=True)
def _poisoned(poisoned_buffers):
    """Starts every output as NaN, so that a value which no kernel wrote fails the test."""


@pytest.fixture(autouse=True)
def _only_where_there_is_a_kernel(request):
    """Skips a test of the GPU kernel of an operation that has none."""
    given = getattr(getattr(request.node, "callspec", None), "params", {})
    on_gpu = given.get("kernel") in ("triton", "cuda")
    if on_gpu and "entry" in given and not given["entry"].has_gpu_kernel:
        pytest.skip("this operation has no GPU kernel")


@pytest.fixture(params=ROUTES, ids=str)
def route(request, backend):
    """Gives every entry on every back end, and ipnn and opnn both packed and not packed.

    test_cpu_routes.py forces each route of every C++ kernel by name.
    """
    entry = request.param
    if entry.packed and not backend.compiled:
        pytest.skip("only the C++ kernels can be forced onto the packed route")
    with entry.route():
        yield entry

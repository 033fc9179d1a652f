import pytest

from tests.ops.table import ROUTES


@pytest.fixture(autouse=True)
def _poisoned(poisoned_buffers):
    """Every test of an operation has them."""


@pytest.fixture(autouse=True)
def _only_where_there_is_a_kernel(request):
    """Skips a test of the GPU kernel of an operation that has none."""
    given = getattr(getattr(request.node, "callspec", None), "params", {})
    on_gpu = given.get("kernel") in ("triton", "cuda")
    if on_gpu and "entry" in given and not given["entry"].has_gpu_kernel:
        pytest.skip("this operation has no GPU kernel")


@pytest.fixture(params=ROUTES, ids=str)
def route(request, backend):
    """Every entry on every back end, and on each C++ route where it has two."""
    entry = request.param
    if entry.packed and not backend.compiled:
        pytest.skip("only the C++ kernels have two routes")
    with entry.route():
        yield entry

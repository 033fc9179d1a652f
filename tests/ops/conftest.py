import pytest

from tests.ops.table import ROUTES


@pytest.fixture(autouse=True)
def _poisoned(poisoned_buffers):
    """Every test of an operation has them."""


@pytest.fixture(params=ROUTES, ids=str)
def route(request, backend):
    """Every entry on every back end, and on each C++ route where it has two."""
    entry = request.param
    if entry.packed and not backend.compiled:
        pytest.skip("only the C++ kernels have two routes")
    with entry.route():
        yield entry

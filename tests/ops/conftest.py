from unittest import mock

import pytest
import torch

from fastrec.ops._operation import Operation
from fastrec.ops._tables import TableOperation
from tests.ops.table import ROUTES


@pytest.fixture(autouse=True)
def _poisoned_buffers():
    """Results start as NaN, so that a value which no kernel wrote shows."""

    def poisoning(allocate):
        def wrapped(*args):
            made = allocate(*args)
            for tensor in made if isinstance(made, tuple) else [made]:
                if type(tensor) is torch.Tensor and tensor.is_floating_point():
                    tensor.fill_(torch.nan)
            return made

        return wrapped

    for kind in {*Operation.__subclasses__(), *TableOperation.__subclasses__()} - {TableOperation}:
        for name in ("allocate", "allocate_saved", "allocate_gradient"):
            mock.patch.object(kind, name, poisoning(getattr(kind, name))).start()
    yield
    mock.patch.stopall()


@pytest.fixture(params=ROUTES, ids=str)
def route(request, backend):
    """Every entry on every back end, and on each C++ route where it has two."""
    entry = request.param
    if entry.packed and not backend.compiled:
        pytest.skip("only the C++ kernels have two routes")
    with entry.route():
        yield entry

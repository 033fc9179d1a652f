"""The back ends that tests run on."""

import contextlib
from dataclasses import dataclass
from unittest import mock

import pytest
import torch

import fastrec
from fastrec.ops._operation import Operation

NAMES = ("avx512", "avx2", "baseline", "triton", "cuda", "reference")


@dataclass(frozen=True)
class Backend:
    name: str
    device: str

    @property
    def compiled(self):
        """C++, and so quick enough for tests that make many calls."""
        return self.name in NAMES[:3]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Triton's interpreter is slow, and sees bfloat16 as float32. `make gpu-check` runs these."""
    for item in items:
        given = getattr(getattr(item, "callspec", None), "params", {})
        interpreted = "triton" in (given.get("backend"), given.get("kernel"))
        if interpreted and given.get("dtype") is torch.bfloat16:
            item.add_marker(pytest.mark.slow)


@contextlib.contextmanager
def running_on(name):
    if not (torch.cuda.is_available() if name == "cuda" else name in fastrec.backends()):
        pytest.skip(f"this machine cannot run the {name} back end")
    with contextlib.nullcontext() if name == "cuda" else fastrec.use_backend(name):
        yield Backend(name, "cuda" if name == "cuda" else "cpu")


@pytest.fixture(params=NAMES)
def backend(request):
    with running_on(request.param) as chosen:
        yield chosen


@pytest.fixture(params=["native", "triton", "cuda"])
def kernel(request):
    """One back end of each kind, for what does not depend on the instruction set."""
    with running_on(
        fastrec.backends()[0] if request.param == "native" else request.param
    ) as chosen:
        yield chosen


@pytest.fixture
def no_formula():
    """Fails the test if a reference formula stands in for a kernel."""
    with mock.patch.object(Operation, "_plain", side_effect=AssertionError("no kernel ran")):
        yield


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)

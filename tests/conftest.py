"""The back ends that tests run on, and guards that show whether a kernel did its work."""

import contextlib
import itertools
import sys
from dataclasses import dataclass
from unittest import mock

import pytest
import torch
from torch.utils._pytree import tree_leaves

import fastrec
from fastrec.ops._core import self_check
from fastrec.ops._core.operation import Operation
from fastrec.ops._core.self_check import SelfCheck
from fastrec.ops._embedding import row_gradients
from fastrec.ops.update_rows import reference as update_rows_reference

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
    """Triton's interpreter is slow, so the quick tests only hold its kernels to their formulas.

    It also sees bfloat16 as float32, which is left to `make gpu-check`.
    """
    for item in items:
        given = getattr(getattr(item, "callspec", None), "params", {})
        interpreted = "triton" in (given.get("backend"), given.get("kernel"), given.get("device"))
        if interpreted and given.get("dtype") is torch.bfloat16:
            item.add_marker(pytest.mark.slow)
        elif interpreted and item.originalname != "test_matches_a_literal_loop_over_pairs":
            item.add_marker(pytest.mark.interpreted)


@contextlib.contextmanager
def small_batches_as_large_ones():
    """Sends a test's few rows to the GPU kernels, where by default torch's route may be faster.

    tests/ops/test_torch_routes.py and tests/gpu test what small batches take by default.
    """
    with contextlib.ExitStack() as patches:
        patches.enter_context(
            mock.patch("fastrec.backend.gpu.host_sets_the_pace", return_value=False)
        )
        for operation in operations():
            patches.enter_context(mock.patch.object(operation, "prefers_torch", return_value=False))
            patches.enter_context(mock.patch.object(operation, "_checked_calls", {}))
        yield


@contextlib.contextmanager
def running_on(name):
    if not (torch.cuda.is_available() if name == "cuda" else name in fastrec.backends()):
        pytest.skip(f"this machine cannot run the {name} back end")
    with small_batches_as_large_ones() if name == "cuda" else fastrec.use_backend(name):
        yield Backend(name, "cuda" if name == "cuda" else "cpu")


@pytest.fixture
def on_gpu_kernels():
    with running_on("cuda"):
        yield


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


def operation_classes(base=Operation):
    """Every class that describes an operation, at any depth below `base`."""
    for kind in base.__subclasses__():
        if "name" in vars(kind) and kind.__module__.startswith("fastrec."):
            yield kind
        yield from operation_classes(kind)


def operations():
    """Returns the one instance of each of those classes."""
    return [
        value
        for kind in operation_classes()
        for value in vars(sys.modules[kind.__module__]).values()
        if isinstance(value, kind)
    ]


@contextlib.contextmanager
def without_self_check():
    """Leaves out the trials of new kernels, which call the formula and the launchers."""
    with mock.patch.object(SelfCheck, "passes", return_value=True):
        yield


@pytest.fixture(autouse=True)
def _failed_kernels_are_tried_again():
    """Keeps one test's faulty kernel from sending later tests to the formula."""
    yield
    for check in self_check.ALL_CHECKS:
        check.failed.clear()


@pytest.fixture
def no_formula():
    """Fails the test if a reference formula stands in for a kernel."""
    formulas = [(kind, "reference") for kind in operation_classes()]
    formulas += [(update_rows_reference, name) for name in ("update_rows", "sum_rows")]
    with contextlib.ExitStack() as patches:
        patches.enter_context(without_self_check())
        for owner, name in formulas:
            refusal = AssertionError("no kernel ran")
            patches.enter_context(mock.patch.object(owner, name, side_effect=refusal))
        yield


@pytest.fixture
def poisoned_buffers(monkeypatch):
    """Results and gradients start as NaN, so that a value which no kernel wrote shows. The row
    numbers of a sparse gradient start out of range."""

    def poisoning(allocate):
        def wrapped(*args):
            made = allocate(*args)
            for tensor in tree_leaves(made):
                if type(tensor) is torch.Tensor and tensor.is_floating_point():
                    tensor.fill_(torch.nan)
                elif type(tensor) is torch.Tensor and tensor.dtype == torch.int64:
                    tensor.fill_(-7)
            return made

        return wrapped

    allocators = ("allocate", "allocate_intermediates", "allocate_gradient")
    methods = itertools.product(operation_classes(), allocators)
    for owner, name in [*methods, (row_gradients, "allocate")]:
        monkeypatch.setattr(owner, name, poisoning(getattr(owner, name)))


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)

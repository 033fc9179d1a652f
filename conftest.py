"""Set-up shared by tests, doctests and benchmarks."""

import importlib.util
import os
import sys
from pathlib import Path

import pytest
import torch

# Triton decides at import whether to interpret, so a process uses either a GPU or the interpreter.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

# This variable names another build of the extension, to be tested in place of the installed one.
if os.environ.get("FASTREC_TEST_EXTENSION"):
    _spec = importlib.util.spec_from_file_location(
        "fastrec._C", os.environ["FASTREC_TEST_EXTENSION"]
    )
    sys.modules[_spec.name] = importlib.util.module_from_spec(_spec)
    _spec.loader.exec_module(sys.modules[_spec.name])


def pytest_runtest_setup(item):
    if item.get_closest_marker("torchscript") and not hasattr(torch.jit, "script"):
        pytest.skip("this release of torch has no TorchScript")


@pytest.fixture(autouse=True)
def _seeded(doctest_namespace):
    """Seeds torch before each test, and lets doctests use it without an import."""
    doctest_namespace["torch"] = torch
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def real_data():
    """Returns the folder of real datasets, or skips the test if there is none."""
    folder = os.environ.get("FASTREC_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("FASTREC_DATA does not name the folder of real data")
    return Path(folder)

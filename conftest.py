"""Set-up shared by tests, doctests and benchmarks."""

import importlib.util
import os
import sys
from pathlib import Path

import pytest
import torch

# Triton decides once, at import, whether to interpret; so a process has a GPU or the interpreter.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"


def pytest_addoption(parser):
    parser.addoption("--extension", help="test this build of fastrec._C, not the installed one")


def pytest_configure(config):
    if path := config.getoption("--extension"):
        assert "fastrec" not in sys.modules
        spec = importlib.util.spec_from_file_location("fastrec._C", path)
        sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


@pytest.fixture(autouse=True)
def _seeded(doctest_namespace):
    doctest_namespace["torch"] = torch
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("FASTREC_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("FASTREC_DATA does not name the folder of real data")
    return Path(folder)

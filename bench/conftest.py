"""Adds `--shape` to pytest, and fastrec's environment to pytest-benchmark's saved runs."""

import pytest
import torch

from fastrec.bench import report
from fastrec.bench.cases import HEADLINE, OTHER_CASES, CaseError, parse_case
from fastrec.bench.compare import contenders

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def pytest_addoption(parser):
    group = parser.getgroup("fastrec benchmarks")
    group.addoption(
        "--shape",
        action="append",
        metavar="'OPERATION AXIS=SIZE ...'",
        help="time this shape, written as for `fastrec bench`, instead of the listed ones; "
        "may be repeated",
    )
    group.addoption(
        "--compile",
        action="store_true",
        help="time compiled rivals on every shape, not only on the headline shapes",
    )


def pytest_configure(config):
    """Refuses a wrong `--shape` before anything is collected."""
    try:
        chosen_cases(config)
    except CaseError as error:
        raise pytest.UsageError(f"--shape: {error}") from None


def chosen_cases(config):
    shapes = config.getoption("--shape")
    if shapes:
        return list(dict.fromkeys(map(parse_case, shapes)))
    return [*HEADLINE, *OTHER_CASES]


def pytest_ignore_collect(collection_path):
    """Keeps `--doctest-modules` from importing the scripts, some of which need other libraries."""
    if collection_path.is_file() and not collection_path.name.startswith("test_"):
        return True
    return None


def pytest_generate_tests(metafunc):
    config, params = metafunc.config, []
    for case in chosen_cases(config):
        is_headline = case in HEADLINE and not config.getoption("--shape")
        for name in contenders(case, is_headline or config.getoption("--compile"), DEVICE):
            params.append(pytest.param(case, name, id=f"{case.id}-{name.replace(', ', '_')}"))
    metafunc.parametrize(("case", "contender"), params)


@pytest.fixture
def device():
    return DEVICE


def pytest_report_header():
    return f"fastrec: {report.machine(report.environment(DEVICE))}"


@pytest.hookimpl(optionalhook=True)
def pytest_benchmark_update_machine_info(machine_info):
    machine_info["fastrec"] = report.environment(DEVICE)
    # The clock rate changes from run to run, and every comparison would warn of another machine.
    for key in [key for key in machine_info["cpu"] if key.startswith("hz_")]:
        del machine_info["cpu"][key]

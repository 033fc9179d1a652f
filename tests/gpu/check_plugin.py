"""A pytest plugin that reports each test as it ends, since a stage may be killed at any time."""

import json
import os
import sys

import pytest


def pytest_addoption(parser):
    parser.addoption("--events", help="a file that gets a line of JSON as each test starts or ends")


def pytest_configure(config):
    if hasattr(config, "workerinput"):
        config.pluginmanager.register(BrokenContextGuard())
    else:
        config.pluginmanager.register(Reporter(config))


class Reporter:
    """Prints each outcome, with a failure's traceback, and appends it to the file of events."""

    def __init__(self, config):
        self._path = config.getoption("events")

    def pytest_runtest_logstart(self, nodeid):
        self._record(nodeid, "running")

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            self._report(report, report.duration)

    def pytest_collectreport(self, report):
        if report.failed:
            self._report(report, 0)

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report):
        """Turns off pytest's own row of dots."""
        counted = report.when == "call" or not report.passed
        return report.outcome if counted else "", "", ""

    def _report(self, report, seconds):
        print(f"{report.outcome:<7} {seconds:6.1f}s {report.nodeid}", flush=True)
        if report.failed:
            print(report.longreprtext, report.capstderr, sep="\n", flush=True)
        self._record(report.nodeid, report.outcome)

    def _record(self, test, outcome):
        with open(self._path, "a") as file:
            print(json.dumps([test, outcome]), file=file)


class BrokenContextGuard:
    """Ends a worker whose CUDA context is broken, so that xdist starts another in its place.

    After an illegal memory access, every later test in that process would fail too.
    """

    def __init__(self):
        self._failed = False

    def pytest_runtest_logreport(self, report):
        self._failed |= report.failed

    def pytest_runtest_logfinish(self):
        failed, self._failed = self._failed, False
        torch = sys.modules.get("torch")
        if failed and torch and torch.cuda.is_initialized():
            try:
                torch.cuda.synchronize()
            except RuntimeError:
                os._exit(1)

"""The kernels build for real cards, and the checks of those builds find the faults they are for."""

import json
import os
import subprocess
import sys

import pytest

pytest.importorskip("triton")

# What the checks must say of each case of `faulty_kernels`, or None for a mended twin.
VERDICTS = {
    "one accumulator": "carries one accumulator through two products",
    "two accumulators": None,
    "three stages": "leaves a WGMMA in flight",
    "one stage": None,
    "run-time stride": "loads rows without vectors at faulty_kernels.py",
    "constant stride": None,
    "tf32": "uses TF32 unasked",
    "ieee": "without tensor cores",
    "specialised": "is built again for 16",
    "small card": "too much shared memory",
    "old card": "1 kernels were built",
    "no build": "could not build or start fm_forward_kernel",
}


def run_without_interpreter(pytestconfig, module, *arguments):
    environment = {k: v for k, v in os.environ.items() if k != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", module, *arguments]
    done = subprocess.run(
        command, env=environment, cwd=pytestconfig.rootpath, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("targets", ["sm_75 sm_80 sm_89 gfx942", "sm_90 sm_100"])
def test_the_quick_subset_builds_for_real_cards(targets, pytestconfig):
    arguments = ["--quick", "--jobs", "1", "--targets", *targets.split()]
    run_without_interpreter(pytestconfig, "tests.gpu.offline", *arguments)


def test_the_checks_find_each_fault_and_pass_the_mended_kernels(pytestconfig):
    found = json.loads(run_without_interpreter(pytestconfig, "tests.gpu.offline.faulty_kernels"))
    assert found.keys() == VERDICTS.keys()
    for name, verdict in VERDICTS.items():
        if verdict is None:
            assert found[name] == []
        else:
            assert any(verdict in problem for problem in found[name]), (name, found[name])

import os
import subprocess
import sys

import pytest


def run_without_interpreter(pytestconfig, module, *arguments):
    pytest.importorskip("triton")
    environment = {k: v for k, v in os.environ.items() if k != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", f"tests.gpu.{module}", *arguments]
    done = subprocess.run(
        command, env=environment, cwd=pytestconfig.rootpath, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("capability", ["80", "90"])
def test_every_kernel_compiles_for_real_cards(capability, pytestconfig):
    run_without_interpreter(pytestconfig, "compile_kernels", capability, "--quick")

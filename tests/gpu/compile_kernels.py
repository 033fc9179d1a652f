"""Compiles every Triton kernel for real cards, with no card: the launchers run, and nothing else.

Run as a module, in a process without TRITON_INTERPRET. Prints one line for each kernel built.
"""

import argparse
import importlib
import itertools
import re
import subprocess
import sys
import tempfile
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

import fastrec
from fastrec.backend import current
from fastrec.bench.cases import HEADLINE
from tests.compare import evaluate
from tests.ops.table import ENTRIES

SHARED_LIMIT = 99 * 1024  # of consumer cards, the least among sm_80 and later
DTYPES = (torch.float32, torch.bfloat16, torch.float16)


class AbsentCard:
    """What Triton asks of a driver before it compiles."""

    def __init__(self, capability):
        self.capability = capability

    def get_current_target(self):
        return GPUTarget("cuda", self.capability, 32)

    def get_current_device(self):
        return self.capability  # Triton keeps compiled kernels by device

    def get_current_stream(self, device):
        return 0


def resources(kernel):
    """Registers for each thread, and bytes spilled."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return tuple(map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups()))


def build(entry, sizes, dtype):
    """The kernels that one forward and backward pass would launch."""
    built, run = [], JITFunction.run

    def only_compile(function, *args, warmup, **options):
        built.append((function, run(function, *args, warmup=True, **options)))

    with mock.patch.object(JITFunction, "run", only_compile):
        evaluate(entry, entry.make(sizes, dtype))
    return built


def sizes_of(case, entry):
    size = {"V": 20_000} | dict(zip(case.workload.axes, case.sizes, strict=True))
    return tuple(size[axis] for axis in entry.axes)


def problems(kernel, dtype, spilled, timed):
    if kernel.metadata.shared > SHARED_LIMIT:
        yield "too much shared memory"
    if spilled and timed:
        yield "spills registers"
    if "tt.dot" in kernel.asm["ttir"] and dtype != torch.float32 and "mma" not in kernel.asm["ptx"]:
        yield "no tensor cores"
    if dtype == torch.float32 and "tf32" in kernel.asm["ptx"]:
        yield "uses TF32 unasked"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("capability", type=int, help="80 or 90")
    parser.add_argument("--quick", action="store_true", help="bfloat16 at one shape only")
    options = parser.parse_args()
    triton.runtime.driver.set_active(AbsentCard(options.capability))
    current.cpu, current.kernels = "triton", None
    failed, seen = False, set()
    for entry, dtype in itertools.product(ENTRIES, DTYPES[1:2] if options.quick else DTYPES):
        timed = list(dict.fromkeys(sizes_of(c, entry) for c in HEADLINE if c.op == entry.op))
        odd = [entry.awkward[0], (1,) * len(entry.small)]
        for sizes in timed[:1] if options.quick else timed + odd:
            for function, kernel in build(entry, sizes, dtype):
                seen.add(function.fn)
                registers, spilled = resources(kernel)
                found = list(problems(kernel, dtype, spilled, sizes in timed))
                failed |= bool(found)
                print(
                    f"sm_{options.capability} {entry}.{kernel.name} {sizes} {dtype}: "
                    f"{registers} registers, {spilled} B spilled,",
                    f"{kernel.metadata.shared} B shared",
                    *(f"FAILED: {problem}" for problem in found),
                )
    for name in fastrec.ops.__all__:
        module = importlib.import_module(f"fastrec.ops.{name}.gpu")
        for function in vars(module).values():
            launched = isinstance(function, JITFunction) and "program_id" in function.src
            if launched and function.fn not in seen:
                failed = True
                print(f"FAILED: {name}.{function.__name__} was never compiled")
    sys.exit(failed)


if __name__ == "__main__":
    main()

"""Compiles every Triton kernel for a real card, without one. The launchers run, and no kernel does.

Run as a module, in a process without TRITON_INTERPRET. Prints one line for each kernel built.
"""

import argparse
import importlib
import itertools
import re
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

import fastrec
from fastrec import optim
from fastrec.backend import current
from fastrec.bench.cases import HEADLINE
from fastrec.ops._triton.launcher import compiling_only
from tests.compare import evaluate
from tests.ops.entries import GPU_ENTRIES
from tests.ops.entry import Entry

SHARED_LIMIT = 99 * 1024  # of consumer cards, the least among sm_80 and later
DTYPES = (torch.float32, torch.bfloat16, torch.float16)
# Tiles are powers of two that cover a size, up to a limit. With every axis at each of these sizes,
# a launcher chooses each side that it can, and at the last all its largest tiles together.
AXIS_SIZES = (1, 2, 3, 7, 16, 30, 64, 144)


class OfflineDriver:
    """Answers what Triton asks of a driver before it compiles."""

    def __init__(self, capability):
        self.capability = capability

    def get_current_target(self):
        return GPUTarget("cuda", self.capability, 32)

    def get_current_device(self):
        return self.capability  # Triton caches compiled kernels by device.

    def get_current_stream(self, device):
        return 0


def resources(kernel):
    """Returns the registers of each thread, and the bytes spilled."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return tuple(map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups()))


def build(entry, sizes, dtype, only_input=None):
    """Returns the kernels that one forward and backward pass would launch, by their hashes."""
    inputs = entry.make(sizes, dtype)
    if only_input is not None:
        inputs = [
            x.requires_grad_(x.requires_grad and i == only_input) for i, x in enumerate(inputs)
        ]
    with compiling_only() as built:
        if any(x.requires_grad for x in inputs):
            evaluate(entry, inputs)
    return by_hash(built)


def build_steps(dim, dtype):
    """Returns the kernels of sparse optimizer steps, with the fewest states and with the most."""
    makers = [
        partial(optim.SGD, lr=0.1),
        optim.Adagrad,
        partial(optim.Adam, amsgrad=True),
        partial(optim.RMSprop, centered=True, momentum=0.9),
    ]
    with compiling_only() as built:
        for make in makers:
            table = torch.nn.Embedding(9, dim, sparse=True, dtype=dtype)
            table(torch.randint(9, (999,))).sum().backward()
            make(table.parameters()).step()
    return by_hash(built)


def by_hash(built):
    return {kernel.hash: (function, kernel) for function, kernel in built}


def uniform_sizes(entry, size):
    """Returns sizes with every axis at `size`, except those that no tile depends on."""
    fixed = {"B": 3, "V": 9, "T": min(size, 5)} | (
        {"N": min(size, 30)} if "ids" in entry.inputs else {}
    )
    return tuple(fixed.get(axis, size) for axis in entry.axes)


def timed_sizes(entry):
    found = []
    for case in (c for c in HEADLINE if c.op == entry.op):
        size = {"V": 20_000} | dict(zip(case.workload.axes, case.sizes, strict=True))
        found.append(tuple(size[axis] for axis in entry.axes))
    return list(dict.fromkeys(found))


class Case(NamedTuple):
    entry: Entry
    sizes: tuple[int, ...]
    dtype: torch.dtype
    only_input: int | None = None  # the one input that needs a gradient, or None for all
    tf32: bool = False


def plan(quick):
    """Yields the cases to compile."""
    seen = set()
    for entry in GPU_ENTRIES:
        timed = timed_sizes(entry)
        typical = timed[0] if timed else entry.small
        first = (entry.op, *entry.inputs.values()) not in seen  # and not another option of it
        seen.add((entry.op, *entry.inputs.values()))
        if quick:
            if first:
                yield Case(entry, typical, torch.bfloat16)
            continue
        for dtype in DTYPES:
            shapes = [*timed, *entry.awkward[: 2 if first else 1]]
            if first and dtype != torch.float16:  # whose tiles are those of bfloat16
                shapes += [uniform_sizes(entry, size) for size in AXIS_SIZES]
            yield from (Case(entry, sizes, dtype) for sizes in shapes)
        if not first:
            continue
        if timed:
            yield Case(entry, typical, torch.float32, tf32=True)
        yield Case(entry, uniform_sizes(entry, max(AXIS_SIZES)), torch.float32, tf32=True)
        if len(entry.inputs) > 1:
            for index in range(len(entry.inputs)):
                yield Case(entry, typical, torch.float32, only_input=index)


def builds(quick):
    """Yields each case's name and kernels, whether a benchmark times it, and whether it is TF32."""
    for entry, sizes, dtype, only_input, tf32 in plan(quick):
        torch.backends.cuda.matmul.fp32_precision = "tf32" if tf32 else "ieee"
        name = f"{entry} {sizes} {dtype}{' as TF32' if tf32 else ''}"
        yield name, build(entry, sizes, dtype, only_input), sizes in timed_sizes(entry), tf32
    torch.backends.cuda.matmul.fp32_precision = "ieee"
    if quick:
        return
    for dim, dtype in itertools.product((1, 3, 10, 16, 144), DTYPES):
        yield f"optimizers {dim} {dtype}", build_steps(dim, dtype), dim in (10, 16), False


def problems(kernel, spilled, timed, tf32):
    if kernel.metadata.shared > SHARED_LIMIT:
        yield "too much shared memory"
    if spilled and timed:
        yield "spills registers"
    if "tt.dot" in kernel.asm["ttir"] and not re.search(r"mma\.sync|wgmma", kernel.asm["ptx"]):
        yield "no tensor cores"
    if not tf32 and ".tf32" in kernel.asm["ptx"]:
        yield "uses TF32 unasked"


def recompiling(entry):
    """Returns the kernels that a later batch size builds and the first did not."""
    first, *later = (build(entry, (b, *entry.small[1:]), torch.float32) for b in (2, 1, 16, 5001))
    return {
        kernel.name for built in later for key, (_, kernel) in built.items() if key not in first
    }


def kernel_functions():
    root = Path(fastrec.__file__).parent
    for path in sorted([*root.glob("ops/*/gpu*.py"), *root.glob("ops/_triton/[a-z]*.py")]):
        name = ".".join(path.relative_to(root.parent).with_suffix("").parts)
        for function in vars(importlib.import_module(name)).values():
            if isinstance(function, JITFunction) and "program_id" in function.src:
                yield function


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("capability", type=int, help="80 or 90")
    parser.add_argument("--quick", action="store_true", help="bfloat16 at one shape only")
    options = parser.parse_args()
    triton.runtime.driver.set_active(OfflineDriver(options.capability))
    current.cpu, current.kernels = "triton", None
    failures, reported, functions = [], set(), set()
    for name, built, timed, tf32 in builds(options.quick):
        for key, (function, kernel) in built.items():
            if key not in reported:
                reported.add(key)
                functions.add(function.fn)
                registers, spilled = resources(kernel)
                line = f"{name} {kernel.name}: {registers} registers, {spilled} B spilled"
                line += f", {kernel.metadata.shared} B shared"
                failures += [f"{line}: {found}" for found in problems(kernel, spilled, timed, tf32)]
                print(line, flush=True)
    if not options.quick:
        for entry in GPU_ENTRIES:
            failures += [
                f"{entry} {name}: built again for a new batch" for name in recompiling(entry)
            ]
        missed = [f for f in kernel_functions() if f.fn not in functions]
        failures += [f"{f.fn.__module__}.{f.__name__}: never compiled" for f in missed]
    print(f"Triton {triton.__version__}, sm_{options.capability}: {len(reported)} kernels")
    print(*(f"FAILED: {failure}\n" for failure in failures), sep="", end="")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()

"""Holds our direct and replayed launches against Triton's own, with no card.

A stand-in for libcuda notes what each launch hands it, and runs nothing. Run as a module, in a
process without TRITON_INTERPRET.
"""

import ctypes
import os
import re
import struct
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import triton
from triton.backends.nvidia import driver

from fastrec.backend import current
from fastrec.ops._triton import launcher, replay
from tests.compare import evaluate
from tests.gpu.compile_kernels import AbsentCard
from tests.ops.table import GPU_ENTRIES

STREAM = 77
ANSWERS = {
    "cuLaunchKernelEx": "(void* c, void* f, void* p) { hear(c, f, p); return 0; }",
    "cuModuleLoadData": "(const void** module, const void* image) { *module = image; return 0; }",
    "cuModuleGetFunction": "(long* function) { static long last; *function = ++last; return 0; }",
    "cuPointerGetAttribute": "(long* to, int what, long pointer) { *to = pointer; return 0; }",
    "cuCtxGetCurrent": "(long* context) { *context = 1; return 0; }",
    "cuDeviceGetAttribute": "(int* value) { *value = 1 << 17; return 0; }",
    "cuFuncGetAttribute": "(int* value) { *value = 1024; return 0; }",
}
PARAMETER = re.compile(r"\.param \.[a-z](\d+)( \.ptr)?[^,)]*_param_\d+")
kernels, heard = {}, []


@ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_long, ctypes.POINTER(ctypes.c_void_p))
def hear(config, function, parameters):
    """Grid, block, shared memory and stream; then each parameter, and whether it is a pointer."""
    name, layout = kernels[function]
    values = [
        (int.from_bytes(ctypes.string_at(parameters[i], int(bits) // 8), "little"), bool(pointer))
        for i, (bits, pointer) in enumerate(layout)
    ]
    heard.append((name, function, struct.unpack("7IP", ctypes.string_at(config, 40)), values))


def stand_in(folder):
    header = (Path(driver.__file__).parent / "include" / "cuda.h").read_text()
    bodies = dict.fromkeys(re.findall(r"\bcu[A-Z]\w+", header), "() { return 0; }") | ANSWERS
    source = "".join(f"int {name}{body}\n" for name, body in bodies.items())
    path = f"{folder}/libcuda.so.1"
    command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-o", path]
    subprocess.run(command, input=f"void (*hear)();\n{source}", text=True, check=True)
    ctypes.c_void_p.in_dll(ctypes.CDLL(path), "hear").value = ctypes.cast(
        hear, ctypes.c_void_p
    ).value
    os.environ["TRITON_LIBCUDA_PATH"] = folder
    card = AbsentCard(90)
    card.utils, card.launcher_cls = driver.CudaUtils(), driver.CudaLauncher
    card.get_current_stream = lambda _: STREAM
    for module in (launcher, replay):
        module.current_cuda_device = card.get_current_device
        module.current_cuda_stream = card.get_current_stream
    triton.runtime.driver.set_active(card)


def both_ways(function, programs, args, constants, start=launcher._start):
    built = launcher.build(function, args, constants)
    built.run  # noqa: B018 (loads it)
    entry = built.asm["ptx"].partition(".entry")[2].partition("{")[0]
    kernels[built.function] = built.name, PARAMETER.findall(entry)
    function[(programs,)](*launcher.marked(function, args), **launcher.OPTIONS | constants)
    theirs = heard.pop()
    start(function, programs, args, constants)
    assert heard[-1] == theirs, f"ours: {heard[-1]}\nTriton's: {theirs}"
    assert theirs[2][0::7] == (programs, STREAM)


def launches(entry, inputs):
    """With each pointer as the input that it is, since results and scratch are made anew."""
    heard.clear()
    evaluate(entry, inputs)
    given = {x.data_ptr(): f"input {i}" for i, x in enumerate(inputs)} | {0: None}
    return [
        (*launch, [given.get(x, "made") if pointer else x for x, pointer in values])
        for *launch, values in heard
    ]


def main():
    current.cpu, current.kernels = "triton", None
    with tempfile.TemporaryDirectory() as folder:
        stand_in(folder)
        with mock.patch.object(launcher, "_start", both_ways):
            for entry in GPU_ENTRIES:
                if not sys.argv[1:] or str(entry) in sys.argv[1:]:
                    first, second = (entry.make(entry.awkward[0]) for _ in range(2))
                    recorded = launches(entry, first)
                    assert recorded
                    assert launches(entry, second) == recorded, entry
                    print(f"{entry}: {len(recorded)} launches agree", flush=True)


if __name__ == "__main__":
    main()

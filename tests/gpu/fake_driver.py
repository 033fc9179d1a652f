"""Compares our direct and replayed launches with Triton's own, with no card.

A stand-in for libcuda records what each launch hands it, and runs nothing. Run as a module, in a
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
from tests.gpu.compile_kernels import OfflineDriver
from tests.ops.entries import GPU_ENTRIES

STREAM = 77
DRIVER_FUNCTIONS = {
    "cuLaunchKernelEx": "(void* c, void* f, void* p) { on_launch(c, f, p); return 0; }",
    "cuModuleLoadData": "(const void** module, const void* image) { *module = image; return 0; }",
    "cuModuleGetFunction": "(long* function) { static long last; *function = ++last; return 0; }",
    "cuPointerGetAttribute": "(long* to, int what, long pointer) { *to = pointer; return 0; }",
    "cuCtxGetCurrent": "(long* context) { *context = 1; return 0; }",
    "cuDeviceGetAttribute": "(int* value) { *value = 1 << 17; return 0; }",
    "cuFuncGetAttribute": "(int* value) { *value = 1024; return 0; }",
}
PARAMETER = re.compile(r"\.param \.[a-z](\d+)( \.ptr)?[^,)]*_param_\d+")
kernels, driver_launches = {}, []


@ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_long, ctypes.POINTER(ctypes.c_void_p))
def on_launch(config, function, parameters):
    """Records the grid, block, shared memory, stream and parameters of one launch."""
    name, layout = kernels[function]
    values = [
        (int.from_bytes(ctypes.string_at(parameters[i], int(bits) // 8), "little"), bool(pointer))
        for i, (bits, pointer) in enumerate(layout)
    ]
    driver_launches.append(
        (name, function, struct.unpack("7IP", ctypes.string_at(config, 40)), values)
    )


def install_fake_driver(folder):
    header = (Path(driver.__file__).parent / "include" / "cuda.h").read_text()
    bodies = (
        dict.fromkeys(re.findall(r"\bcu[A-Z]\w+", header), "() { return 0; }") | DRIVER_FUNCTIONS
    )
    source = "".join(f"int {name}{body}\n" for name, body in bodies.items())
    path = f"{folder}/libcuda.so.1"
    command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-xc", "-", "-o", path]
    subprocess.run(command, input=f"void (*on_launch)();\n{source}", text=True, check=True)
    ctypes.c_void_p.in_dll(ctypes.CDLL(path), "on_launch").value = ctypes.cast(
        on_launch, ctypes.c_void_p
    ).value
    os.environ["TRITON_LIBCUDA_PATH"] = folder
    card = OfflineDriver(90)
    card.utils, card.launcher_cls = driver.CudaUtils(), driver.CudaLauncher
    card.get_current_stream = lambda _: STREAM
    for module in (launcher, replay):
        module.current_cuda_device = card.get_current_device
        module.current_cuda_stream = card.get_current_stream
    triton.runtime.driver.set_active(card)


def launch_both_ways(function, programs, args, constants, start=launcher._start):
    built = launcher.build(function, args, constants)
    built.run  # noqa: B018 (loads it)
    entry = built.asm["ptx"].partition(".entry")[2].partition("{")[0]
    kernels[built.function] = built.name, PARAMETER.findall(entry)
    function[(programs,)](*args, **launcher.triton_keywords(constants))
    theirs = driver_launches.pop()
    start(function, programs, args, constants)
    assert driver_launches[-1] == theirs, f"ours: {driver_launches[-1]}\nTriton's: {theirs}"
    _, _, (grid_x, *_, stream), _ = theirs
    assert (grid_x, stream) == (programs, STREAM)


def launches(entry, inputs):
    """Returns one pass's launches. Pointers become names, as results and scratch are made anew."""
    driver_launches.clear()
    evaluate(entry, inputs)
    given = {x.data_ptr(): f"input {i}" for i, x in enumerate(inputs)} | {0: None}
    return [
        (*launch, [given.get(x, "made") if pointer else x for x, pointer in values])
        for *launch, values in driver_launches
    ]


def main():
    current.cpu, current.kernels = "triton", None
    with tempfile.TemporaryDirectory() as folder:
        install_fake_driver(folder)
        with mock.patch.object(launcher, "_start", launch_both_ways):
            for entry in GPU_ENTRIES:
                if not sys.argv[1:] or str(entry) in sys.argv[1:]:
                    first, second = (entry.make(entry.awkward[0]) for _ in range(2))
                    recorded = launches(entry, first)
                    assert recorded
                    assert launches(entry, second) == recorded, entry
                    print(f"{entry}: {len(recorded)} launches agree", flush=True)


if __name__ == "__main__":
    main()

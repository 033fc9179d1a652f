"""What a build must not do."""

import re
import subprocess
import tempfile

import triton

from tests.gpu.offline.hazards import leaves_registers_in_flight, shares_an_accumulator
from tests.gpu.offline.loads import narrow_loads

TENSOR_CORES = r"\b(mma\.sync|wgmma\.mma_async|tcgen05\.mma)"
TENSOR_MEMORY_COLUMNS = 512  # of sm_100


def resources(build):
    """Returns the registers of each thread, and the bytes spilled."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(build.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return tuple(map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups()))


def problems(build, target, case):
    """Yields what is wrong with one of the case's builds."""
    ttir, ttgir, ptx = (build.asm[stage] for stage in ("ttir", "ttgir", "ptx"))
    if build.metadata.shared > target.shared_limit:
        yield "takes too much shared memory"
    if (build.metadata.tmem_size or 0) > TENSOR_MEMORY_COLUMNS:
        yield "takes too much tensor memory"
    if case.timed and (spilled := resources(build)[1]):
        yield f"spills {spilled} bytes of registers"
    if "tt.dot" in ttir and not re.search(TENSOR_CORES, ptx):
        yield "multiplies without tensor cores"
    if not case.tf32 and re.search(r"(\.|kind::)tf32", ptx):
        yield "uses TF32 unasked"
    if shares_an_accumulator(ttir):
        yield "carries one accumulator through two products of a loop"
    if leaves_registers_in_flight(ttgir):
        yield "leaves a WGMMA in flight whose operand is in registers"
    if case.vectorised and (lines := narrow_loads(build)):
        yield f"loads rows without vectors at {', '.join(lines)}"

"""The smallest Triton kernel, which shows whether any can be built and run on a GPU."""

import torch
import triton
import triton.language as tl


@triton.jit
def probe_kernel(out):
    tl.store(out, 1)


def run(index: int) -> None:
    with torch.cuda.device(index):
        out = torch.zeros(1, dtype=torch.int32, device="cuda")
        probe_kernel[(1,)](out)
        if out.item() != 1:
            raise RuntimeError("the kernel did not write its result")

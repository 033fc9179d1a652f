"""What `torch.compile` should run while it traces, and not record.

The decorator imports the whole compiler, so this module is only imported while one is at work.
"""

import torch

from fastrec import backend


@torch.compiler.assume_constant_result
def triton_serves(index: int) -> bool:
    return backend.triton_serves(index)

"""Marks for tests that need a GPU. `make gpu-check` finds them by the "cuda" in their ids."""

import contextlib

import pytest
import torch

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
every_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])


@contextlib.contextmanager
def waiting_for_the_gpu(*, allowed):
    """Unless it is allowed, a call of torch that makes the host wait raises `RuntimeError`."""
    before = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("default" if allowed else "error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)

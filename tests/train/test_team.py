"""Forwards a name that tests/peers still imports."""

from tests.train.test_distributed import torchrun

__all__ = ["torchrun"]

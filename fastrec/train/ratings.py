"""Forwards names that bench/ still imports."""

from fastrec.train.deepconn.build import build_model as build_deepconn
from fastrec.train.deepconn.build import build_trainer as trainer_of

__all__ = ["build_deepconn", "trainer_of"]

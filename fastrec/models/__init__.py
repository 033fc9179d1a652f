"""Whole models, built from `fastrec.nn`."""

from fastrec.models.deepconn import DeepCoNN
from fastrec.models.pnn import PNN

__all__ = ["PNN", "DeepCoNN"]

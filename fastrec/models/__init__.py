"""Whole models, built from `fastrec.nn`."""

from fastrec.models.deepconn import DeepCoNN
from fastrec.models.factorization import FFM, FM, DeepFM
from fastrec.models.pnn import PNN

__all__ = ["FFM", "FM", "PNN", "DeepCoNN", "DeepFM"]

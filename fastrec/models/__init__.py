"""Whole models, built from `fastrec.nn`."""

from fastrec.models.deepconn import DeepCoNN
from fastrec.models.factorization import FFM, FM, FNN, LR, DeepFM
from fastrec.models.pnn import PNN

__all__ = ["FFM", "FM", "FNN", "LR", "PNN", "DeepCoNN", "DeepFM"]

"""The public import path of `Experiment`, which trains DeepCoNN's variants on one split."""

from fastrec.train.deepconn.experiment import Experiment

__all__ = ["Experiment"]

"""The public import path of `Recommender`, which ranks items with a trained DeepCoNN."""

from fastrec.train.deepconn.recommender import Recommender

__all__ = ["Recommender"]

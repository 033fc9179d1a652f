"""Forwards a name that tests/models still imports."""

from fastrec.train.ema import EMA as Average

__all__ = ["Average"]

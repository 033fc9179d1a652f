"""Training, saving and scoring, for the command line and for Python."""

from fastrec.train.api import load, train
from fastrec.train.checkpoint import ModelError
from fastrec.train.loop import Diverged, Watcher
from fastrec.train.run import Result

__all__ = ["Diverged", "ModelError", "Result", "Watcher", "load", "train"]

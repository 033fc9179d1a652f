"""Small training runs, and helpers to compare their checkpoints."""

import os
import signal
from unittest import mock

import torch

from fastrec.data.synthetic import synthetic_reviews
from fastrec.train import Watcher, checkpoint
from tests.data.datasets import columns, shop

TABULAR_MODELS = ["pnn", "fm", "ffm", "deepfm"]
SMALL_DEEPCONN = {"dim": 8, "filters": 8, "latent": 4, "length": 30}


def review_columns(count=400, **options):
    reviews = synthetic_reviews(count, 60, 30, **options)
    return {
        "user": reviews.users,
        "item": reviews.items,
        "rating": reviews.ratings,
        "text": reviews.texts,
    }


def small(model):
    """Data and options for a run of a few steps in each of three epochs."""
    options = {"batch_size": 64, "epochs": 3, "patience": 3}
    if model == "deepconn":
        return options | SMALL_DEEPCONN | {"data": review_columns()}
    return options | {"data": columns(shop())}


def without_learning_curve():
    """Skips drawing the curve, which takes longer than a small run."""
    return mock.patch("fastrec.train.checkpoint.history.learning_curve", return_value=None)


def without_baseline():
    """Leaves the linear baseline's weights at 0, as solving takes longer than a small run."""
    return mock.patch("fastrec.train.tabular.baseline._solve", new=mock.Mock(return_value=1.0))


def tensors(path):
    """Every saved tensor."""
    files = checkpoint.read(path).files
    names = ("weights", "latest", "optimizer", "blend")
    return {(name, key): value for name in names for key, value in files.get(name, {}).items()}


def assert_same(path, other, tolerance=0):
    torch.testing.assert_close(tensors(path), tensors(other), rtol=tolerance, atol=tolerance)


class CtrlC(Watcher):
    """Sends this process SIGINT after this many steps."""

    def __init__(self, steps):
        self.left = steps

    def step(self, *_):
        self.left -= 1
        if not self.left:
            os.kill(os.getpid(), signal.SIGINT)


class Notes(Watcher):
    """Collects what a run says."""

    def __init__(self):
        self.said = []

    def say(self, text):
        self.said.append(text)

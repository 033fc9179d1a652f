"""Training, saving and scoring, for the command line and for Python.

Start with `api.train`, which drives a run from the data to the report. It relies on:

    registry            the models, one entry each
    options, settings   how an option is declared; the declarations
    config              a run's options and checkpoint, under the rules on resuming
    task                what a family of models must provide; tabular/ and deepconn/ provide it
    loop                the training loop, with its callbacks, objective, metrics and EMA
    pretraining         a model that starts from another's weights, as FNN from an FM's
    variants            the variants of a model, and their titles
    distributed         data-parallel training under torchrun
    checkpoint/         the saved model's folder

`comparison/` builds on it, to train several models on one encoding of the data.
"""

from fastrec.train.api import Result, load, train
from fastrec.train.callbacks import Watcher
from fastrec.train.checkpoint import ModelError
from fastrec.train.comparison import Comparison, compare
from fastrec.train.loop import Diverged
from fastrec.train.options import SettingError

__all__ = [
    "Comparison",
    "Diverged",
    "ModelError",
    "Result",
    "SettingError",
    "Watcher",
    "compare",
    "load",
    "train",
]

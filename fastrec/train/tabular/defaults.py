"""The defaults that depend on the data. docs/defaults.md gives the reasons and the evidence.

Most rules depend on the steps in an epoch. They keep the timescale of weight decay at a constant
number of epochs, since that timescale decides between underfitting and overfitting.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from fastrec.data.messages import spell_option
from fastrec.train import batch_norm
from fastrec.train.options import SettingError

Options = Mapping[str, Any]

MIN_BATCH, MAX_BATCH = 128, 4096
TYPICAL_STEPS = 128  # The default batch gives an epoch from half this many steps to this many.
SMALL_ROWS = 20_000  # With fewer, a network that starts from nothing rarely beats a linear model.
LARGE_ROWS = 1_000_000  # With more, a step's cost counts for more than overfitting.
ROW_BUDGET = 30_000_000  # rows to train on, beyond the first few epochs
UPDATE_RATE_SHARE = 0.1  # of the learning rate, for a warm start
UPDATE_LAYER_RATE_SHARE = 0.02  # of that lower rate, for the layers of a model with batch norm
MAX_UPDATE_EPOCHS = 5
LINEAR_L2 = 3.0  # times 1 / rows: a Gaussian prior of variance 1/3, where none has been chosen


@dataclass(frozen=True)
class Size:
    """How much there is to train on."""

    rows: int
    batch_size: int

    @property
    def steps(self) -> float:
        """The steps in an epoch. A tiny file counts as a small one, so no rule goes to extremes."""
        return max(TYPICAL_STEPS / 2, self.rows / self.batch_size)

    def learning_rate(self, typical: float) -> float:
        """Lowers a rate for long epochs, to a fifth at most."""
        return typical * min(1, max(0.2, (TYPICAL_STEPS / self.steps) ** 0.5))


# A family of models' own defaults, from the data's size and the options that are settled already.
Recipe = Callable[[Size, Options], dict[str, Any]]


def network(size: Size, options: Options) -> dict[str, Any]:
    """The recipe for an MLP on embeddings: a strong L2 penalty under batch norm."""
    rate = size.learning_rate(5e-3)
    l2 = 10 / size.rows
    if options.get("batch_norm"):
        # Batch norm makes the embeddings' scale irrelevant, so the penalty only sets the timescale
        # of their decay. In steps, that is proportional to (rate² · l2 · √batch) ^ (-2/3).
        l2 = 1.4e-3 / (rate**2 * size.steps * size.rows**0.5)
    linear_start = options.get("linear_start", size.rows < SMALL_ROWS)
    return {
        "learning_rate": rate,
        "weight_decay": 0.4 / (rate * size.steps),  # a timescale of 2.5 epochs
        "l2": l2,
        "all_rows": True,
        "linear_start": linear_start,
        "linear": linear_start,
    }


def factorization(size: Size, options: Options) -> dict[str, Any]:
    """The recipe for factorization machines.

    Decoupled decay shrinks a frequent id's vector harder than a rare one's, where an L2 penalty
    would leave the frequent ones free to overfit.
    """
    return {
        "learning_rate": size.learning_rate(0.025),
        "weight_decay": 3.2 / size.steps**0.5,
        "l2": 0.0,
        "all_rows": size.rows < LARGE_ROWS,
        # The baseline has a penalty of its own, and so would overrule one that is given.
        "linear_start": size.rows < LARGE_ROWS and "linear_l2" not in options,
    }


def linear(size: Size, options: Options) -> dict[str, Any]:
    """The recipe for a linear model, whose only penalty is `linear_l2`."""
    return factorization(size, options) | {"weight_decay": 0.0}


def automatic_options(
    recipe: Recipe, rows: int, options: Options, is_update: bool
) -> dict[str, Any]:
    """Returns a value for each option whose default depends on the data."""
    size = Size(rows, options.get("batch_size", default_batch_size(rows)))
    has_short_epochs = rows < MIN_BATCH * TYPICAL_STEPS / 4
    chosen = {
        "batch_size": size.batch_size,
        "epochs": min(100 if has_short_epochs else 30, 3 + ROW_BUDGET // rows),
        "patience": 5 if has_short_epochs else 2,
        "linear_l2": LINEAR_L2 / rows,
        **recipe(size, options),
    }
    if is_update:
        # The new rows say nothing about the ids that they lack, so those must not be forgotten.
        chosen["learning_rate"] *= UPDATE_RATE_SHARE
        chosen |= {"weight_decay": 0.0, "l2": 0.0, "linear_l2": 0.0, "all_rows": False}
        chosen |= {"epochs": min(chosen["epochs"], MAX_UPDATE_EPOCHS), "patience": 2}
    return chosen


def layer_rate_share(options: Options, is_update: bool) -> float:
    """Returns the share of the learning rate for all but the tables.

    Under frozen batch norm, a small step in a layer moves every row's score, old users' too.
    """
    return UPDATE_LAYER_RATE_SHARE if is_update and options.get("batch_norm") else 1.0


def choose_batch_norm(options: Options, is_ragged: bool) -> bool:
    """Returns whether a new network has batch norm, which needs each call to be a fair sample."""
    obstacle = None
    if is_ragged:
        obstacle = "lists of very uneven lengths, whose rows are trained on in groups by length"
    elif options.get("batch_size", MIN_BATCH) < batch_norm.MIN_ROWS:
        obstacle = f"batches of fewer than {batch_norm.MIN_ROWS} rows"
    if obstacle and options.get("batch_norm"):
        raise SettingError(f"{spell_option('batch_norm', True)} does not work with {obstacle}")
    return options.get("batch_norm", obstacle is None)


def default_batch_size(rows: int) -> int:
    """Returns the power of two that leaves an epoch about a hundred steps.

    >>> default_batch_size(300), default_batch_size(200_000), default_batch_size(10**7)
    (128, 2048, 4096)
    """
    return min(MAX_BATCH, max(MIN_BATCH, 1 << (rows // TYPICAL_STEPS).bit_length()))

"""DeepCoNN's options for its data. Its hyperparameters are in `DeepConnSettings`."""

import dataclasses
from typing import Any

from fastrec.train.options import Option, Scope, StrPath, When
from fastrec.train.settings import COUNT, FILE_OPTIONS, SPLIT_OPTIONS, data_option, label_column


def _column_option(role: str, **rest: Any) -> Option:
    """Declares one of the options that fill `data.options.ReviewColumns`."""
    text = f"The {role} column, unless it has a usual name."
    return data_option(role, str, text, scope=Scope.TUNING, **rest)


REVIEW_OPTIONS = (
    # Reviews have no list columns.
    *(option for option in FILE_OPTIONS if option.name != "list_separator"),
    _column_option("user"),
    _column_option("item"),
    _column_option("rating", aliases=("label",), convert=label_column),
    _column_option("text"),
    Option(
        "vectors",
        StrPath,
        "A word2vec or GloVe file of word vectors.",
        automatic="word2vec, trained on the training reviews",
        group="Data",
        scope=Scope.DATASET,
        is_input=True,
        no_effect=(When("variant", ("tfidf",)),),
    ),
    Option(
        "seeds",
        int,
        "Number of splits to average over, with the seeds from --seed on.",
        group="Data",
        range=COUNT,
    ),
    # Synthetic reviews are split like any others, in the order in which they were made.
    *(dataclasses.replace(option, needs_data=False) for option in SPLIT_OPTIONS),
)

"""Training runs for any device, on small synthetic data. They need no gensim or smart_open."""

import functools
from unittest import mock

import numpy as np

from fastrec.data.reviews.words import tokenize
from fastrec.data.synthetic import synthetic_clicks, synthetic_reviews
from fastrec.data.tabular.fields import FIRST_VALUE_ID
from fastrec.train import train
from tests.train.runs import without_learning_curve

# An epoch has about 40 steps, so that a GPU, which is read at every 16th, can stop within one.
TABULAR = {"batch_size": 128, "learning_rate": 0.01, "weight_decay": 0.0, "dim": 8}
DEEP = TABULAR | {"hidden": (32, 16), "dropout": 0.1}
DEEPCONN = {"batch_size": 32, "filters": 32, "latent": 8, "length": 40, "dropout": 0.1}
RUNS = {
    "pnn": ("pnn", DEEP | {"inner_scale": 1.0}),
    "pnn-bfloat16": ("pnn", DEEP | {"product": "both", "bfloat16": True}),
    "fm": ("fm", TABULAR),
    "ffm": ("ffm", TABULAR),
    "deepfm": ("deepfm", DEEP),
    "deepconn": ("deepconn", DEEPCONN),
    "deepconn-bfloat16": ("deepconn", DEEPCONN | {"bfloat16": True}),
    "deepconn-train_vectors": ("deepconn", DEEPCONN | {"train_vectors": True}),
}


@functools.cache
def clicks():
    return synthetic_clicks(7000, fields=4)


@functools.cache
def reviews():
    return synthetic_reviews(1700, users=200, items=80)


def columns_for(kind):
    """Returns labelled rows as a dictionary of columns: the test clicks, or all the reviews."""
    if kind == "deepconn":
        data = reviews()
        return {"user": data.users, "item": data.items, "rating": data.ratings, "text": data.texts}
    rows = clicks().test
    values = (rows.inputs[0] - FIRST_VALUE_ID).T.tolist()
    fields = {f"f{number}": list(map(str, column)) for number, column in enumerate(values)}
    return fields | {"label": rows.targets.int().tolist()}


def write_vectors(folder):
    """Writes random word vectors as GloVe does. Words that reveal a rating get a direction."""
    generator, lines = np.random.default_rng(0), []
    for word in sorted({word for text in reviews().texts for word in tokenize(text)}):
        vector = generator.normal(0, 0.3, 16)
        for axis, stem in enumerate(["tone", "verdict"]):
            if word.startswith(stem):
                vector[axis] = int(word.removeprefix(stem)) - 9
        lines.append(" ".join([word, *(f"{x:.4f}" for x in vector)]))
    path = folder / "vectors.txt"
    path.write_text("\n".join(lines) + "\n")
    return path


def run(name, device, folder, **changes):
    """Trains `RUNS[name]` for three epochs. `folder` is for its input files."""
    kind, options = RUNS[name]
    options = options | {"epochs": 3, "patience": 3, "device": device}
    if kind == "deepconn":
        options |= {"data": reviews(), "vectors": write_vectors(folder)}
    small_log = mock.patch("fastrec.train.tabular.task.synthetic_clicks", return_value=clicks())
    with small_log, without_learning_curve():
        return train(kind, **options | changes)

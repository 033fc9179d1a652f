"""Small synthetic datasets, and helpers that save and encode them."""

import csv
import dataclasses
import io
import random

import numpy as np

from fastrec.data.io.dataset import read_dataset
from fastrec.data.io.request import ReadRequest
from fastrec.data.options import ColumnOptions, FileOptions, SplitOptions
from fastrec.data.tabular.prepare import prepare, read_datasets


def shop(count=600, seed=0, users=("007", "7", "12e3", "12000", "Zoë, M.")):
    """Returns records with columns of every type. Clicks depend on the user and the price."""
    rng, rows = random.Random(seed), []
    for number in range(count):
        user, price = rng.randrange(len(users)), round(rng.uniform(1, 99), 2)
        rows.append(
            {
                "label": int(rng.random() < 0.1 + 0.6 * (user % 2) + 0.2 * (price < 30)),
                "user": users[user],
                "size": rng.choice([None, 36, 38, 40]),
                "price": None if number % 50 == 7 else price,
                "member": rng.random() < 0.5,
            }
        )
    return rows


def weighted(count=600, seed=0):
    """Returns the columns of `shop`, and uneven row weights as the column `w`."""
    weights = np.random.default_rng(seed).choice([0, 0.5, 1, 7], count)
    return columns(shop(count, seed)) | {"w": weights}


def text_of(rows, **dialect):
    """Formats records as CSV."""
    out = io.StringIO()
    writer = csv.DictWriter(out, rows[0], **{"lineterminator": "\n"} | dialect)
    writer.writeheader()
    writer.writerows(rows)
    return out.getvalue()


def save(path, content):
    """Writes bytes, text, or records as CSV, and returns the path."""
    content = text_of(content) if isinstance(content, list) else content
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def columns(rows):
    """Transposes records into a dictionary of columns."""
    return {name: [row[name] for row in rows] for name in rows[0]}


def labelled(**values):
    """Adds a label column of alternating 0 and 1."""
    count = len(next(iter(values.values())))
    return {"label": [row % 2 for row in range(count)], **values}


def uneven_rows(count=500):
    """Returns list columns in which most lists are short, and a few very long."""
    rng = np.random.default_rng(0)
    lengths = np.minimum(rng.zipf(2, (2, count)) - 1, 150)
    tags, seen = ([list(rng.integers(30, size=n)) for n in column] for column in lengths)
    return labelled(tags=tags, seen=seen, word=["a", "b"] * (count // 2))


def parsed(data):
    return read_dataset(data, ReadRequest(["label"]))


def options_for(group, options):
    """Builds the dataclass `group` from those of the `options` that are its fields."""
    names = {field.name for field in dataclasses.fields(group)}
    return group(**{name: value for name, value in options.items() if name in names})


def encoded(data, test=None, validation=None, **options):
    """Takes the data through every stage, with the options of `train`."""
    files, columns, split = (
        options_for(group, options) for group in (FileOptions, ColumnOptions, SplitOptions)
    )
    datasets = read_datasets([data, validation, test], files, columns, split, None)
    return prepare(datasets, columns, split, 0)


def loaded(rows):
    return rows.take(np.arange(len(rows)))


def ids(rows):
    return loaded(rows).inputs[0].numpy()


def contents(data):
    """Returns everything that training would see: the fields' sizes, and each split's rows."""
    splits = [loaded(rows) for rows in (data.train, data.validation, data.test) if len(rows)]
    return data.sizes, [[x.tolist() for x in (*rows.inputs, rows.targets)] for rows in splits]

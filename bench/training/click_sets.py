"""Finds click sets: folders with train.csv, valid.csv and test.csv, and a column called label."""

from pathlib import Path

PARTS = ("train", "valid", "test")


def add_folders(parser):
    parser.add_argument(
        "folders", type=Path, nargs="+", help="each has train.csv, valid.csv and test.csv"
    )


def files(folder):
    """Returns the arguments with which `train` and `compare` read a set."""
    data, validation, test = (folder / f"{part}.csv" for part in PARTS)
    return {"data": data, "validation": validation, "test": test}

"""A click log as ids, and its three parts."""

from dataclasses import dataclass

import numpy as np
import torch

from fastrec.data import DataError
from fastrec.data.rows import Rows

TEST_SHARE = 0.2
VALIDATION_SHARE = 0.1  # of the rows that are left


@dataclass(frozen=True)
class ClickData:
    description: str
    sizes: list[int]
    train: Rows
    validation: Rows
    test: Rows


def split_log(count: int, seed: int, test_count: int | None = None) -> list[np.ndarray]:
    """Row numbers for training, validation and test. A log runs in time: its end is the test."""
    known = count - (round(count * TEST_SHARE) if test_count is None else test_count)
    order = np.random.default_rng(seed).permutation(known)
    cut = round(known * VALIDATION_SHARE)
    return [np.sort(order[cut:]), np.sort(order[:cut]), np.arange(known, count)]


def click_data(
    description: str, sizes: list[int], ids: np.ndarray, labels: np.ndarray, parts: list[np.ndarray]
) -> ClickData:
    for name, part in zip(("training", "validation", "test"), parts, strict=True):
        clicks = int(labels[part].sum())
        if clicks in (0, len(part)):
            raise DataError(
                f"{description}: the {len(part)} {name} rows hold {clicks} clicks, but each part "
                "needs rows of both labels; give more rows, not sorted by label"
            )
    rows = [Rows((torch.from_numpy(ids[p]),), torch.from_numpy(labels[p]).float()) for p in parts]
    return ClickData(description, sizes, *rows)

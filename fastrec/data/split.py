"""Which rows are for training, validation and the test."""

from collections.abc import Callable, Iterable

import numpy as np

from fastrec.data import DataError
from fastrec.data.messages import option
from fastrec.data.options import Split

TRAINING, VALIDATION, TEST = range(3)
RUN = 1 << 20  # rows that are shuffled at a time, and most times that are sampled
HANDFUL = 50  # rows; fewer are too few to validate on, or to judge a column or the labels by

Times = Callable[[], Iterable[np.ndarray]]


def settled(
    split: Split, how: str, shares: tuple[float, float], given: tuple[bool, bool], few: bool = False
) -> Split:
    """With these defaults for the validation and test shares. A part `given` as a file has none."""
    asked = (split.validation_share, split.test_share)
    usual = (0.0 if few else shares[0], shares[1])
    validation, test = (
        0.0 if file else default if own is None else own
        for own, default, file in zip(asked, usual, given, strict=True)
    )
    if split.time and split.split not in (None, "time"):
        raise DataError(f"{option('time')} is for {option('split', 'time')}, not {split.split}")
    return Split(split.split or ("time" if split.time else how), split.time, test, validation)


def assign(count: int, split: Split, seed: int, times: Times | None = None) -> np.ndarray:
    """Each row's part, in a byte. Rows of one time stay in one part."""
    test, validation = split.test_share or 0, split.validation_share or 0
    parts = np.full(count, TRAINING, np.uint8)
    known = count - round(count * test)
    trained = known - round(known * validation)
    if times is not None:
        return _by_time(parts, times, [trained, known])
    if split.split != "random":
        parts[known:] = TEST
    if split.split == "time":
        parts[trained:known] = VALIDATION
        return parts
    generator, shuffled = (
        np.random.default_rng(seed),
        parts[: count if split.split == "random" else known],
    )
    for run in np.split(shuffled, range(RUN, len(shuffled), RUN)):
        order = generator.permutation(len(run))
        tested = round(len(run) * test) if split.split == "random" else 0
        validated = round((len(run) - tested) * validation)
        run[order[:validated]], run[order[validated:][:tested]] = VALIDATION, TEST
    return parts


def _by_time(parts: np.ndarray, times: Times, ends: list[int]) -> np.ndarray:
    step, done = -(-len(parts) // RUN), 0
    sample = np.sort(np.concatenate([block[::step].copy() for block in times()]))
    limits = np.append(sample, np.inf)[[end * len(sample) // len(parts) for end in ends]]
    if limits[0] <= sample[0] or (ends[0] < ends[1] and limits[0] == limits[1]):
        raise DataError("too many rows have the same time for a split by it")
    for block in times():
        parts[done : done + len(block)] = np.searchsorted(limits, block, side="right")
        done += len(block)
    return parts

"""Writes a synthetic log of Criteo's shape: its columns, missing values and long-tailed ids."""

import argparse

import numpy as np
import pyarrow as pa
import pyarrow.csv

NUMERIC_COLUMNS = 13
# About as many values as each categorical column has in the 45 million rows of 2014.
CARDINALITIES = [
    1500, 600, 10_000_000, 2_200_000, 300, 24, 12_500, 600, 3, 93_000, 5700, 8_400_000, 3200, 27,
    15_000, 5_500_000, 10, 5700, 2200, 4, 7_000_000, 18, 15, 290_000, 100, 140_000,
]  # fmt: skip
BLOCK_ROWS = 250_000
HEX = np.frombuffer(b"0123456789abcdef", np.uint8)


def numeric_column(generator, field, count):
    """Returns log-normal counts with some missing, and what they add to the logits."""
    values = generator.lognormal(field % 5, 1.5, count).astype(np.int64)
    effects = 0.1 * (np.log1p(values) - field % 5) * (-1) ** field
    missing = generator.random(count) < field % 3 * 0.2
    return pa.array(values, mask=missing), effects


def categorical_column(generator, field, count, cardinality):
    """Returns hashed ids that follow Zipf's law with exponent 1.15, and their effects."""
    tail = 1 - (cardinality + 1) ** -0.15
    ranks = ((1 - tail * generator.random(count)) ** (-1 / 0.15)).astype(np.uint32)
    ids = (ranks + np.uint32(field << 24)) * np.uint32(2654435761)  # a multiplicative hash
    digits = HEX[ids[:, None] >> np.arange(0, 32, 4, dtype=np.uint32) & 15]
    missing = generator.random(count) < (0.2 if field % 6 == 0 else 0)
    column = pa.array(digits.view("S8")[:, 0], mask=missing).cast(pa.string())
    return column, (ids / 2**32 - 0.5) * 0.6


def write_log(path, rows, max_values=None):
    """Writes tab-separated rows. `max_values` caps each categorical column's number of values."""
    generator = np.random.default_rng(0)
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    with open(path, "wb") as file:
        for start in range(0, rows, BLOCK_ROWS):
            count = min(BLOCK_ROWS, rows - start)
            drawn = [numeric_column(generator, field, count) for field in range(NUMERIC_COLUMNS)]
            for field, size in enumerate(CARDINALITIES):
                cardinality = min(size, max_values or size)
                drawn.append(categorical_column(generator, field, count, cardinality))
            columns, effects = zip(*drawn, strict=True)
            labels = generator.logistic(size=count) < sum(effects, -1.3)
            block = [pa.array(labels.astype(np.int8)), *columns]
            names = [str(index) for index in range(len(block))]
            pyarrow.csv.write_csv(pa.table(block, names=names), file, options)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path")
    parser.add_argument("rows", type=int)
    parser.add_argument("max_values", type=int, nargs="?", help="in each categorical column")
    write_log(**vars(parser.parse_args()))

"""A synthetic log of Criteo's shape: its columns, gaps, numbers of categories and long tails."""

import sys

import numpy as np
import pyarrow as pa
import pyarrow.csv

# About as many values as each category has in the 45 million rows of 2014.
SIZES = [
    1500, 600, 10_000_000, 2_200_000, 300, 24, 12_500, 600, 3, 93_000, 5700, 8_400_000, 3200, 27,
    15_000, 5_500_000, 10, 5700, 2200, 4, 7_000_000, 18, 15, 290_000, 100, 140_000,
]  # fmt: skip
HEX = np.frombuffer(b"0123456789abcdef", np.uint8)


def write_log(path, rows, most=None):
    """Ids follow Zipf's law with exponent 1.15. `most` caps each field's number of values."""
    generator = np.random.default_rng(0)
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    with open(path, "wb") as file:
        for start in range(0, rows, 250_000):
            count = min(250_000, rows - start)
            columns, logits = [], np.full(count, -1.3)
            for field in range(13):
                values = generator.lognormal(field % 5, 1.5, count).astype(np.int64)
                logits += 0.1 * (np.log1p(values) - field % 5) * (-1) ** field
                columns.append(pa.array(values, mask=generator.random(count) < field % 3 * 0.2))
            for field, size in enumerate(SIZES):
                tail = 1 - (min(size, most or size) + 1) ** -0.15
                ids = ((1 - tail * generator.random(count)) ** (-1 / 0.15)).astype(np.uint32)
                ids = (ids + np.uint32(field << 24)) * np.uint32(2654435761)
                logits += (ids / 2**32 - 0.5) * 0.6
                digits = HEX[ids[:, None] >> np.arange(0, 32, 4, dtype=np.uint32) & 15]
                gaps = generator.random(count) < (field % 6 == 0) * 0.2
                columns.append(pa.array(digits.view("S8")[:, 0], mask=gaps).cast(pa.string()))
            labels = pa.array((generator.logistic(size=count) < logits).astype(np.int8))
            table = pa.table([labels, *columns], names=list(map(str, range(40))))
            pyarrow.csv.write_csv(table, file, options)


if __name__ == "__main__":
    write_log(sys.argv[1], *map(int, sys.argv[2:]))

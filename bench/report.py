"""Times every case, contenders taking turns, and writes the tables that the manual links to."""

import argparse
import dataclasses
import re
import time
from pathlib import Path

import torch

from fastrec.bench import report
from fastrec.bench.cases import HEADLINE, NEIGHBOURS
from fastrec.bench.compare import Trial, compare

RESULTS = Path(__file__).parents[1] / "docs" / "results"


def plan(device):
    """(case, dtype, directions, with torch.compile), the most telling first."""
    if device == "cpu":
        return [
            (case, torch.float32, (True, False), case in HEADLINE)
            for case in (*HEADLINE, *NEIGHBOURS)
        ]
    # Eager first: if time runs out while compiling, every kernel has been timed all the same.
    dtypes = (torch.float32, torch.bfloat16)
    return [
        *((case, dtype, (True, False), False) for dtype in dtypes for case in HEADLINE),
        *((case, dtype, (True,), True) for dtype in dtypes for case in HEADLINE),
        *((case, torch.float32, (True,), False) for case in NEIGHBOURS),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--out", type=Path, default=RESULTS, help="folder for the tables")
    parser.add_argument("--seconds", type=float, default=1.5, help="least time for each row")
    parser.add_argument("--limit", type=float, default=1e9, help="start no row after this long")
    options = parser.parse_args()
    end = time.monotonic() + options.limit
    machine = report.machine(options.device)
    path = options.out / (re.sub(r"\W+", "-", machine.split(",")[0]).strip("-").lower() + ".md")
    options.out.mkdir(parents=True, exist_ok=True)
    rows, eager_only = {}, set()
    for case, dtype, directions, with_compile in plan(options.device):
        if time.monotonic() > end:
            break
        trial = Trial(case, options.device, dtype)
        for backward in directions:
            key = case, dtype, backward
            rows[key] = row = compare(trial, backward, with_compile, options.seconds)
            (eager_only.discard if with_compile else eager_only.add)(key)
            print(
                row.dtype, "backward" if backward else "forward ", *report.long_row(row), sep="  "
            )
        marked = [
            dataclasses.replace(row, case=row.case + " (eager rivals only)" * (key in eager_only))
            for key, row in rows.items()
        ]
        intro = "Written by `bench/report.py`; [benchmarks](../benchmarks.md) gives the method."
        path.write_text(f"# {machine}\n\n{intro}\n\n{report.markdown(marked)}")
    print(f"wrote {path}")


if __name__ == "__main__":
    main()

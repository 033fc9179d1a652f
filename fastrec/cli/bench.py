"""`fastrec bench`: times the headline shapes, or one operation on a shape of the user's."""

import dataclasses
import json
import os
import sys
from pathlib import Path
from typing import Annotated, Any, Literal, NoReturn

import torch
import typer

from fastrec.bench import report, timing
from fastrec.bench.cases import BENCHMARKS, HEADLINE, Case, CaseError, describe_axes, parse_case
from fastrec.bench.compare import OURS, Trial, compare
from fastrec.cli.common import Device, Json, console, print_table

HELP = "\n\n".join(
    [
        "Time the operations against plain PyTorch on this machine.",
        "With no arguments, it times the headline shapes. To time a shape of your own, name an "
        "operation and the sizes that differ from its defaults: fastrec bench ipnn B=512 N=26",
        "The operations and their axes, with the defaults:",
        *(f"{op}: {describe_axes(op)}" for op in BENCHMARKS),
    ]
)


def bench(
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="OPERATION AXIS=SIZE", help="What to time.", show_default=False),
    ] = None,
    with_compile: Annotated[
        bool, typer.Option("--compile", help="Time torch.compile too. Takes some minutes more.")
    ] = False,
    forward_only: Annotated[
        bool, typer.Option("--forward", help="Time the forward pass alone, without gradients.")
    ] = False,
    dtype: Annotated[
        Literal["float32", "bfloat16", "float16"], typer.Option(help="The inputs' dtype.")
    ] = "float32",
    seconds: Annotated[float, typer.Option(min=0, help="Least time for each shape.")] = 1.0,
    device: Device = "cpu",
    as_json: Json = False,
    out: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Also save the JSON in this file.")
    ] = None,
) -> None:
    if out and not out.parent.is_dir():
        _fail(f"cannot save {out}: there is no folder {out.parent}")
    cases = [_own_case(words, device)] if words else HEADLINE
    min_turns = timing.MIN_TURNS if words else 1  # one turn of a slow rival keeps the list quick
    rows = []
    with console(stderr=True).status("") as status:
        for case in cases:
            status.update(f"timing {case}")
            try:
                trial = Trial(case, device, getattr(torch, dtype))
                row = compare(trial, not forward_only, with_compile, seconds, min_turns)
            except ArithmeticError as error:
                _fail(f"{error} in {dtype}, so their times cannot be compared")
            rows.append(dataclasses.asdict(row))
    run = report.record("operations", device, rows=rows)
    if as_json:
        print(json.dumps(run))
    else:
        passes = "Forward alone" if forward_only else "Forward and backward"
        rivals = "eager or compiled" if with_compile else "eager (--compile adds torch.compile)"
        print(f"{passes} in {dtype} on {run['machine']}.")
        print("The ratios are a rival's time over fastrec's, so above 1 fastrec is faster.")
        print("Usual is the PyTorch code that people commonly write.")
        print(f"Best plain is the fastest PyTorch formula found, {rivals}.")
        summaries = [[*report.summary_cells(row), row["backend"]] for row in rows]
        print_table([*report.SUMMARY_HEADER, "back end"], summaries)
        if words:
            _print_contenders(rows[0])
    if out:
        try:
            report.save(run, out)
        except OSError as error:
            _fail(f"cannot save {out}: {error.strerror}")


bench.__doc__ = HELP


def _own_case(words: list[str], device: str) -> Case:
    """Reads the user's shape, and refuses one whose largest tensor alone would fill the memory."""
    try:
        case = parse_case(" ".join(words))
    except CaseError as error:
        _fail(str(error))
    if device == "cuda":
        memory = torch.cuda.mem_get_info()[1]
    else:
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    needed = case.benchmark.plain_cost(**case.shape).values * torch.float32.itemsize
    if needed > memory:
        _fail(
            f"{case} needs over {needed / 1e9:,.0f} GB in plain PyTorch, and this machine has "
            f"{memory / 1e9:,.0f} GB; choose smaller sizes"
        )
    return case


def _print_contenders(row: dict[str, Any]) -> None:
    """Prints every contender's time, fastest first. Memory is measured for two of them."""
    times, peaks = row["seconds"], row["peak_bytes"]
    print("Peak memory is measured for fastrec and for best plain.")
    print_table(
        ["contender", "ms", "× fastrec's time", "peak MB"],
        [
            [
                name,
                report.milliseconds(times[name]),
                f"{times[name] / times[OURS]:.2f}",
                report.megabytes(peaks[name]) if name in peaks else "",
            ]
            for name in sorted(times, key=times.get)
        ],
    )


def _fail(message: str) -> NoReturn:
    print(f"fastrec: {message}", file=sys.stderr)
    raise typer.Exit(1)

"""`fastrec bench`"""

import json
from typing import Annotated

import typer

from fastrec.bench import report
from fastrec.bench.cases import HEADLINE
from fastrec.bench.compare import Trial, compare
from fastrec.cli.common import Device, Json, console, print_table


def bench(
    with_compile: Annotated[
        bool, typer.Option("--compile", help="Time torch.compile too. Takes some minutes more.")
    ] = False,
    seconds: Annotated[float, typer.Option(min=0, help="Least time for each row.")] = 1.0,
    device: Device = "cpu",
    as_json: Json = False,
) -> None:
    """Time each kernel against PyTorch, forward and backward, on this machine."""
    with console(stderr=True).status("") as status:
        rows = []
        for case in HEADLINE:
            status.update(f"timing {case}")
            rows.append(compare(Trial(case, device), True, with_compile, seconds, min_turns=1))
    if as_json:
        print(json.dumps(report.record(rows, device)))
        return
    rivals = "eager or compiled" if with_compile else "eager (--compile adds torch.compile)"
    print(f"Forward and backward in float32 on {report.machine(device)}.")
    print(f"Best plain is the fastest PyTorch formula found, {rivals}.")
    print_table(report.SHORT_HEADER, [report.short_row(row) for row in rows])

"""Comparisons as table rows and as a record, with the machine that they came from."""

import dataclasses
import platform
import re
from pathlib import Path
from typing import Any

import torch

from fastrec.backend import current
from fastrec.bench.compare import OURS, Comparison

SHORT_HEADER = ["", "fastrec ms", "× usual", "× best plain"]
LONG_HEADER = [*SHORT_HEADER, "of roof", "peak MB: fastrec, best plain", "plain ms, fastest first"]
GPU_HEADER = [*SHORT_HEADER, "GPU ms", "GPU: × best plain", "GPU: of roof", LONG_HEADER[5]]
GPU_HEADER += ["best plain: by the clock; on the GPU"]


def machine(device: str) -> str:
    versions = f"torch {torch.__version__}"
    if device == "cuda":
        return f"{torch.cuda.get_device_name()}, {versions}"
    facts = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", facts.read_text()) if facts.exists() else []
    name = names[0] if names else platform.machine()
    return f"{name} ({current.cpu}), {torch.get_num_threads()} threads, {versions}"


def short_row(row: Comparison) -> list[str]:
    ratios = [f"{row.speedup(rival):.2f}" for rival in (row.usual, row.best)]
    return [row.case, f"{row.seconds[OURS] * 1e3:.3g}", *ratios]


def long_row(row: Comparison) -> list[str]:
    peaks = ["?" if peak is None else f"{peak / 1e6:.0f}" for peak in row.peak_bytes.values()]
    roof = f"{row.roof_seconds / (row.gpu_seconds or row.seconds)[OURS]:.0%}"
    if row.gpu_seconds:
        gpu = dataclasses.replace(row, seconds=row.gpu_seconds)
        _, milliseconds, _, ratio = short_row(gpu)
        rivals = f"{row.best}; {gpu.best}"
        return [*short_row(row), milliseconds, ratio, roof, ", ".join(peaks), rivals]
    plain = sorted((seconds, name) for name, seconds in row.seconds.items() if name != OURS)
    times = "; ".join(f"{name} {seconds * 1e3:.3g}" for seconds, name in plain)
    return [*short_row(row), roof, ", ".join(peaks), times]


def markdown(rows: list[Comparison]) -> str:
    """One table for each dtype and direction."""
    lines, header = [], GPU_HEADER if any(r.gpu_seconds for r in rows) else LONG_HEADER
    for dtype, backward in sorted({(r.dtype, r.backward) for r in rows}, reverse=True):
        chosen = [long_row(r) for r in rows if (r.dtype, r.backward) == (dtype, backward)]
        rule = ["---", *["---:"] * (len(header) - 2), "---"]
        lines += [f"## {'Forward and backward' if backward else 'Forward alone'}, {dtype}", ""]
        lines += [f"| {' | '.join(cells)} |" for cells in (header, rule, *chosen)] + [""]
    return "\n".join(lines)


def record(rows: list[Comparison], device: str) -> dict[str, Any]:
    return {"machine": machine(device), "rows": [dataclasses.asdict(row) for row in rows]}

"""Results as JSON, with the machine that they came from, and as cells of text."""

import importlib.metadata
import json
import platform
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from fastrec.backend import current
from fastrec.bench.compare import OURS, backend_name

SUMMARY_HEADER = ["", "fastrec ms", "× usual", "× best plain"]


def environment(device: str) -> dict[str, Any]:
    """Describes this machine and process. What is unknown or does not apply is None."""
    return {
        "processor": _processor(),
        "instruction_set": None if current.cpu in ("triton", "reference") else current.cpu,
        "threads": torch.get_num_threads(),
        "gpu": torch.cuda.get_device_name() if device == "cuda" else None,
        "backend": backend_name(device),
        "triton": _installed_version("triton") if device == "cuda" else None,
        "torch": str(torch.__version__),
        "fastrec": _installed_version("fastrec"),
    }


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text() if cpuinfo.exists() else ""
    facts = dict(re.findall(r"^(model name|cpu family|model)\s*: (.*)", text, re.MULTILINE))
    name = facts.get("model name", platform.machine())
    # A cloud's processors often have one name for all generations, which these two numbers tell.
    if "cpu family" in facts and "model" in facts:
        name += f" (family {facts['cpu family']} model {facts['model']})"
    return name


def _installed_version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:  # run from a clone, as by `make gpu-check`
        return None


def machine(facts: Mapping[str, Any]) -> str:
    """Sums up an `environment` in one line."""
    if facts["gpu"]:
        return f"{facts['gpu']}, torch {facts['torch']}, Triton {facts['triton']}"
    threads = "1 thread" if facts["threads"] == 1 else f"{facts['threads']} threads"
    return f"{facts['processor']} ({facts['backend']}), {threads}, torch {facts['torch']}"


def record(benchmark: str, device: str, **results: Any) -> dict[str, Any]:
    """Returns the JSON object of one run: what was measured, where, and the results."""
    facts = environment(device)
    return {"benchmark": benchmark, "machine": machine(facts), "environment": facts, **results}


def file_name(run: Mapping[str, Any]) -> str:
    """Names a run's file after its card, or its processor and back end."""
    return re.sub(r"\W+", "-", run["machine"].split(",")[0]).strip("-").lower()


def save(run: Mapping[str, Any], path: Path) -> None:
    path.write_text(json.dumps(run, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")


def milliseconds(seconds: float) -> str:
    """Gives three significant digits, and all the digits of a second or more.

    >>> milliseconds(0.0012345), milliseconds(1.2345)
    ('1.23', '1234')
    """
    return f"{seconds * 1e3:.3g}" if seconds < 0.9995 else f"{seconds * 1e3:.0f}"


def megabytes(size: int | None) -> str:
    return "?" if size is None else f"{size / 1e6:.0f}"


def summary_cells(row: Mapping[str, Any]) -> list[str]:
    """Returns the cells under `SUMMARY_HEADER` for a `Comparison` in its JSON form."""
    speedups = [f"{row['speedup'][rival]:.2f}" for rival in ("usual", "best_plain")]
    return [row["case"], milliseconds(row["seconds"][OURS]), *speedups]

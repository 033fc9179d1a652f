"""How a kernel reports a value out of range, with no wait for the GPU."""

# mypy: allow-untyped-defs

import functools
from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

_reports: list[Any] = []


class Alarm:
    """A `with` block gives a launch `size` zeros in pinned host memory to report in.

    The first block that ends after a report raises `IndexError`, with the message that `describe`
    makes of the numbers. On a GPU that is usually the next call's, so the kernel gives NaN too.
    """

    def __init__(self, size: int, describe: Callable[[list[int]], str]) -> None:
        self._size, self._describe = size, describe

    @functools.cached_property
    def _report(self) -> tuple[Tensor, Any]:
        with torch.inference_mode(False):
            report = torch.zeros(
                self._size, dtype=torch.int64, device="cpu", pin_memory=torch.cuda.is_available()
            )
        _reports.append(view := report.numpy())
        return report, view

    def __enter__(self) -> Tensor:
        return self._report[0]

    def __exit__(self, *_: object) -> None:
        view = self._report[1]
        if view.tobytes().strip(b"\0"):  # quicker than any()
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()  # so that the report is whole, and none is still to come
            message = self._describe(view.tolist())
            for report in _reports:  # or a second report of the same batch fails a sound call
                report.fill(0)
            raise IndexError(message)


def range_alarm(message: str) -> Alarm:
    """For `sound_alarm`. The message has places for a `value` and its `limit`."""
    return Alarm(2, lambda found: message.format(value=found[0], limit=found[1] - 1))


@triton.jit
def sound_alarm(report, values, limit, end, mask):
    """Whether any of the masked `values` is negative or reaches `end`. Reports one if so."""
    bad = ((values < 0) | (values >= end)) & mask
    same = tl.zeros(values.shape, tl.int32)
    tl.store(report + same, values.to(tl.int64), bad)
    tl.store(report + same + 1, tl.cast(limit, tl.int64) + 1, bad)
    return tl.max(bad.to(tl.int32)) > 0

"""Deferred device-side errors: a kernel reports a value out of range, and the host raises later.

A kernel writes its report to a buffer in pinned host memory, so the host need not wait for it. The
thread that launched the kernel raises `IndexError` at the first of these: its next such launch that
sees the report, any optimizer's `step`, `raise_deferred_errors`, and the end of the program.
"""

import atexit
import functools
import os
import threading
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_pre_hook

from fastrec.ops._core.torch_compat import capturing_cuda_graph


class DeferredError:
    """One kind of report: `size` numbers, not all zero, of which `describe` makes a message.

    An optimizer's step waits for the kernels that could make a report that `stops_step`.
    """

    def __init__(
        self, size: int, describe: Callable[[list[int]], str], stops_step: bool = True
    ) -> None:
        self.stops_step = stops_step
        self.size = size
        self.describe = describe

    def watch(self, device: torch.device) -> "_Buffer":
        """Returns a context for a launch, whose value is the tensor that the kernel reports to."""
        buffers = _this_thread.buffers
        buffer = buffers.get((self, device))
        if buffer is None:
            _install_hooks()
            buffer = buffers[self, device] = _Buffer(self, device)
        return buffer


class _Buffer:
    """Where the kernels that one thread launches on one device report one kind of error."""

    def __init__(self, error: DeferredError, device: torch.device) -> None:
        self.error, self.device, on_gpu = error, device, device.type == "cuda"
        with torch.inference_mode(False):
            self.tensor = torch.zeros(
                error.size, dtype=torch.int64, device="cpu", pin_memory=on_gpu
            )
        self.array = self.tensor.numpy()
        self._no_report = self.array.tobytes()
        self._last_launch = torch.Event(device) if on_gpu and error.stops_step else None
        self._may_be_running = False

    def __enter__(self) -> Tensor:
        if self.has_report() and not capturing_cuda_graph():
            _raise_reports()
        return self.tensor

    def __exit__(self, *_: object) -> None:
        if self._last_launch is not None and not capturing_cuda_graph():
            self._last_launch.record()
            self._may_be_running = True

    def has_report(self) -> bool:
        return self.array.tobytes() != self._no_report  # This is quicker than `any()`.

    def wait_for_last_launch(self) -> None:
        if self._last_launch is not None and self._may_be_running:
            self._last_launch.synchronize()
            self._may_be_running = False


_Buffers = dict[tuple[DeferredError, torch.device], _Buffer]

# Buffers are never freed, as a CUDA graph may hold their addresses. A new thread takes over those
# of the ended thread whose identifier it has.
_buffers_by_thread: dict[int, _Buffers] = {}
_inherited_buffers: list[_Buffer] = []


class _ThisThread(threading.local):
    def __init__(self) -> None:
        self.buffers = _buffers_by_thread.setdefault(threading.get_ident(), {})
        for buffer in self.buffers.values():
            buffer.wait_for_last_launch()
        if message := _take_report(self.buffers):
            warnings.warn(f"fastrec: in a thread that has ended, {message}", stacklevel=1)


def _take_report(buffers: _Buffers) -> str | None:
    """Returns the message of a report, if there is one, and clears all of them."""
    reported = [buffer for buffer in buffers.values() if buffer.has_report()]
    if not reported:
        return None
    _wait_for_gpus(buffers)  # The report is then whole, and no other is on its way.
    message = reported[0].error.describe(reported[0].array.tolist())
    # A second report about the same batch would otherwise fail a later, valid call.
    for buffer in buffers.values():
        buffer.array.fill(0)
    return message


def _wait_for_gpus(buffers: _Buffers) -> None:
    for device in {device for _, device in buffers if device.type == "cuda"}:
        torch.cuda.synchronize(device)


_this_thread = _ThisThread()


def _raise_reports() -> None:
    if message := _take_report(_this_thread.buffers):
        raise IndexError(message)


def raise_deferred_errors() -> None:
    """Waits for the GPU, and raises `IndexError` if this thread's calls met an id out of range.

    On a GPU, the look-ups and `text_cnn` return before they have read their ids. Call this before
    you hand their results on, or after you replay a CUDA graph. Without such calls it does nothing.

    >>> raise_deferred_errors()
    """
    _wait_for_gpus(_this_thread.buffers)
    _raise_reports()


def _raise_for_batch() -> None:
    """Waits only for the look-ups, while the GPU still has the whole backward pass to work on."""
    for buffer in _this_thread.buffers.values():
        buffer.wait_for_last_launch()
    _raise_reports()


def _before_optimizer_step(_: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Keeps a batch with a bad id from the weights. `args` starts with the optimizer."""
    if torch.compiler.is_compiling() or capturing_cuda_graph():
        return None
    _raise_for_batch()
    by_position = len(args) == 2
    closure = args[1] if by_position else kwargs.get("closure")
    if not (callable(closure) and _this_thread.buffers):
        return None

    def checked_closure() -> Any:
        loss = closure()
        _raise_for_batch()
        return loss

    if by_position:
        return (args[0], checked_closure), kwargs
    return args, kwargs | {"closure": checked_closure}


def _at_exit() -> None:
    for buffers in list(_buffers_by_thread.values()):
        _wait_for_gpus(buffers)
        if message := _take_report(buffers):
            raise IndexError(message)


def _forget_buffers() -> None:
    """A forked child cannot use its parent's GPUs, so it must not wait for them."""
    for buffers in _buffers_by_thread.values():
        _inherited_buffers.extend(buffers.values())  # Freeing one would call CUDA.
        buffers.clear()


@functools.cache
def _install_hooks() -> None:
    register_optimizer_step_pre_hook(_before_optimizer_step)
    atexit.register(_at_exit)
    os.register_at_fork(after_in_child=_forget_buffers)

"""Data-parallel training in the processes that `torchrun` starts."""

import atexit
import datetime
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from fastrec.ops._core.torch_compat import ignore_in_data_parallel
from fastrec.train.options import SettingError

# The other processes wait while the main one validates and saves.
TIMEOUT = datetime.timedelta(hours=6)


def is_initialized() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def is_main_process() -> bool:
    """Returns whether this is the process that prints and saves, even before it joins a group."""
    if is_initialized():
        return distributed.get_rank() == 0
    return os.environ.get("RANK", "0") == "0" or "WORLD_SIZE" not in os.environ


def find_device(name: str | torch.device) -> torch.device:
    """Resolves a device's name. A plain "cuda" is this process's own GPU."""
    device = torch.device(name)
    if device.type != "cuda":
        return device
    if not torch.cuda.is_available():
        raise SettingError("torch finds no GPU on this machine")
    local_rank = int(os.environ.get("LOCAL_RANK", torch.cuda.current_device()))
    return torch.device("cuda", local_rank if device.index is None else device.index)


def sparse_tables(model: nn.Module) -> dict[str, Tensor]:
    """Returns, by name, the trainable embedding tables whose gradients are sparse."""
    return {
        f"{name}.weight": module.get_parameter("weight")
        for name, module in model.named_modules()
        if getattr(module, "sparse", False) and module.get_parameter("weight").requires_grad
    }


@dataclass(frozen=True)
class ProcessGroup:
    """The processes that train one model together. By default, it is this process alone."""

    rank: int = 0
    size: int = 1

    @classmethod
    def join(cls, device: torch.device) -> "ProcessGroup":
        """Joins torch's default group, and initialises it first if `torchrun` describes one.

        In a group, a GPU becomes the current device, since NCCL exchanges objects through that one.
        """
        if not is_initialized() and int(os.environ.get("WORLD_SIZE", 1)) == 1:
            return cls()
        if device.type == "cuda":
            torch.cuda.set_device(device)
        if not is_initialized():
            backend = "nccl" if device.type == "cuda" else "gloo"
            distributed.init_process_group(backend, timeout=TIMEOUT)
            atexit.register(distributed.destroy_process_group)
        return cls(distributed.get_rank(), distributed.get_world_size())

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def shard(self, start: int, stop: int) -> tuple[slice, float]:
        """Returns this process's rows of a batch, and the loss weight for an uneven shard.

        A process without rows must still take the step, so it gets the first row, with weight 0.
        """
        count = stop - start
        first = start + count * self.rank // self.size
        end = start + count * (self.rank + 1) // self.size
        rows = slice(first, end) if end > first else slice(start, start + 1)
        return rows, (end - first) * self.size / count

    def mean(self, values: Tensor) -> Tensor:
        """Returns the mean of every process's `values`."""
        if self.size > 1:
            values = values / self.size
            distributed.all_reduce(values)
        return values

    def all_gather(self, value: Any) -> list[Any]:
        """Returns every process's `value`, by rank."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def all_equal(self, value: Any) -> bool:
        """Returns whether every process has the same `value`."""
        return all(other == value for other in self.all_gather(value))

    def barrier(self) -> None:
        """Waits for every process."""
        self.all_gather(None)

    def run_on_main[Value](self, function: Callable[[], Value]) -> Value:
        """Calls `function` in the main process, and returns its result in every process."""
        return self.all_gather(function() if self.is_main else None)[0]

    def wrap(self, model: nn.Module) -> tuple[nn.Module, list[Tensor]]:
        """Returns the module to call in a step, and the tables for `average_sparse_gradients`.

        NCCL cannot reduce sparse tensors, so DistributedDataParallel is told to ignore those.
        """
        if self.size == 1:
            return model, []
        tables = sparse_tables(model)
        for table in tables.values():
            distributed.broadcast(table.detach(), 0)
        buffers = [name for name, _ in model.named_buffers()]  # are the same in every process
        ignore_in_data_parallel(model, [*tables, *buffers])
        return DistributedDataParallel(model), list(tables.values())

    def average_sparse_gradients(self, tables: list[Tensor]) -> None:
        """Gives each table the mean of all processes' gradients. Only touched rows are sent."""
        if not tables:
            return
        gradients = [table.grad.coalesce() for table in tables]  # type: ignore[union-attr]
        touched = torch.tensor([len(g.values()) for g in gradients], device=tables[0].device)
        touched_by_table = self._all_gather_tensor(touched).T.tolist()
        for table, gradient, lengths in zip(tables, gradients, touched_by_table, strict=True):
            rows = self._all_gather_uneven(gradient.indices()[0], lengths)
            values = self._all_gather_uneven(gradient.values() / self.size, lengths)
            table.grad = torch.sparse_coo_tensor(
                rows[None], values, table.shape, device=table.device, check_invariants=False
            )

    def _all_gather_tensor(self, values: Tensor) -> Tensor:
        """Stacks every process's `values`, which have one shape."""
        gathered = values.new_empty(self.size, *values.shape)
        distributed.all_gather(list(gathered.unbind()), values)
        return gathered

    def _all_gather_uneven(self, values: Tensor, lengths: list[int]) -> Tensor:
        """Concatenates every process's `values`, which have these `lengths`."""
        padded = values.new_zeros(max(1, *lengths), *values.shape[1:])
        padded[: len(values)] = values
        gathered = self._all_gather_tensor(padded)
        return torch.cat([x[:length] for x, length in zip(gathered, lengths, strict=True)])

"""The processes that train one model together, as `torchrun` starts them."""

import atexit
import datetime
import os
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from fastrec.train.settings import SettingError

LONGEST_WAIT = datetime.timedelta(hours=6)  # the first process validates and saves alone


def is_leader() -> bool:
    """Whether this is the process that prints and saves."""
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank() == 0
    return os.environ.get("RANK", "0") == "0" or "WORLD_SIZE" not in os.environ


def find_device(name: str | torch.device) -> torch.device:
    device = torch.device(name)
    if device.type != "cuda":
        return device
    if not torch.cuda.is_available():
        raise SettingError("torch finds no GPU on this machine")
    own = int(os.environ.get("LOCAL_RANK", torch.cuda.current_device()))
    return torch.device("cuda", own if device.index is None else device.index)


@dataclass(frozen=True)
class Team:
    """By default, this process alone."""

    rank: int = 0
    size: int = 1

    @classmethod
    def join(cls, device: torch.device) -> "Team":
        """The process group that exists, or else the one that `torchrun` describes, if any."""
        if not (distributed.is_available() and distributed.is_initialized()):
            if int(os.environ.get("WORLD_SIZE", 1)) == 1:
                return cls()
            if device.type == "cuda":
                torch.cuda.set_device(device)
            backend = "nccl" if device.type == "cuda" else "gloo"
            distributed.init_process_group(backend, timeout=LONGEST_WAIT)
            atexit.register(distributed.destroy_process_group)
        return cls(distributed.get_rank(), distributed.get_world_size())

    def share(self, start: int, stop: int) -> tuple[slice, float]:
        """This process's rows of a batch, and the weight that gives their mean loss its due.

        One that would have none repeats the first, at no weight: it must still take the step.
        """
        count = stop - start
        first, end = (start + count * rank // self.size for rank in (self.rank, self.rank + 1))
        rows = slice(first, end) if end > first else slice(start, start + 1)
        return rows, (end - first) * self.size / count

    def mean(self, values: Tensor) -> Tensor:
        if self.size > 1:
            distributed.all_reduce(values := values / self.size)
        return values

    def gather(self, value: Any) -> list[Any]:
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def wrap(self, model: nn.Module) -> tuple[nn.Module, list[Tensor]]:
        """What to call in a step, and the sparse tables to `exchange` after its backward pass.

        NCCL cannot reduce sparse tensors, so DistributedDataParallel is told to leave those alone.
        """
        if self.size == 1:
            return model, []
        tables = {
            f"{name}.weight": module.get_parameter("weight")
            for name, module in model.named_modules()
            if getattr(module, "sparse", False) and module.get_parameter("weight").requires_grad
        }
        for table in tables.values():
            distributed.broadcast(table.detach(), 0)
        buffers = [name for name, _ in model.named_buffers()]  # training changes none of ours
        DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(
            model, [*tables, *buffers]
        )
        return DistributedDataParallel(model), list(tables.values())

    def exchange(self, tables: list[Tensor]) -> None:
        """Gives each table the mean of all processes' gradients, sending only touched rows."""
        if not tables:
            return
        own = [table.grad.coalesce() for table in tables]  # type: ignore[union-attr]
        counts = self._stacked(torch.tensor([g._nnz() for g in own], device=tables[0].device))
        for table, gradient, sizes in zip(tables, own, counts.T.tolist(), strict=True):
            rows = self._joined(gradient.indices()[0], sizes)
            values = self._joined(gradient.values() / self.size, sizes)
            table.grad = torch.sparse_coo_tensor(
                rows[None], values, table.shape, check_invariants=False
            )

    def _stacked(self, values: Tensor) -> Tensor:
        every = values.new_empty(self.size, *values.shape)
        distributed.all_gather(list(every.unbind()), values)
        return every

    def _joined(self, values: Tensor, sizes: list[int]) -> Tensor:
        padded = values.new_zeros(max(1, *sizes), *values.shape[1:])
        padded[: len(values)] = values
        return torch.cat([x[:size] for x, size in zip(self._stacked(padded), sizes, strict=True)])

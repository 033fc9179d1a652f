"""One embedding table for all categorical fields."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from fastrec import ops
from fastrec.backend import empty_table
from fastrec.nn._arguments import Device, choice, size
from fastrec.ops._fields import MODES


class FieldEmbedding(nn.Module):
    """`ops.lookup` with a learned table: ids `[B, N]` to embeddings `[B, N, dim]`.

    Field i takes the ids 0 to `sizes[i] - 1`. With `widths`, it has `widths[i]` adjacent columns of
    ids, and gives their `"sum"` or `"mean"`; where it has several, -1 is an empty slot. `values`
    has the shape of the ids and scales each entry. With `sparse=True` the table's gradient is a
    sparse tensor, for `fastrec.optim`. A call's own `widths` replace the layer's for that call, so
    that a batch needs padding only to its own longest lists.

    >>> FieldEmbedding([3, 5], dim=4, widths=[1, 3])(torch.tensor([[2, 4, 0, -1]])).shape
    torch.Size([1, 2, 4])
    """

    INITIAL_STD = 0.02  # small, so that an id that was hardly seen adds little noise
    offsets: (
        Tensor  # each field's first row, then the number of rows: a state's record of its fields
    )

    def __init__(
        self,
        sizes: Iterable[int],
        dim: int,
        *,
        widths: Iterable[int] | None = None,
        mode: str = "sum",
        sparse: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.sizes = tuple(size(self, f"sizes[{i}]", count) for i, count in enumerate(sizes))
        self.dim, self.sparse = size(self, "dim", dim), sparse
        fields = size(self, "len(sizes)", len(self.sizes))
        widths = [1] * fields if widths is None else widths
        self.widths = tuple(size(self, f"widths[{i}]", count) for i, count in enumerate(widths))
        if len(self.widths) != fields:
            raise ValueError(
                f"FieldEmbedding: widths has {len(self.widths)} entries, but sizes has {fields}"
            )
        self.mode = choice(self, "mode", mode, MODES)
        self.weight = nn.Parameter(empty_table((sum(self.sizes), self.dim), device, dtype))
        self.register_buffer("offsets", torch.empty(fields + 1, dtype=torch.int64, device=device))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=self.INITIAL_STD)
        self.offsets.copy_(torch.tensor([0, *itertools.accumulate(self.sizes)]))

    def forward(
        self, ids: Tensor, values: Tensor | None = None, widths: Sequence[int] | None = None
    ) -> Tensor:
        return ops.lookup(ids, self.weight, self.sizes, values, **self.options(widths))

    def options(self, widths: Sequence[int] | None = None) -> dict[str, Any]:
        """What `ops.lookup`, `ops.lookup_fm` and `ops.lookup_ffm` need to know of this table."""
        widths = self.widths if widths is None else widths
        return {"widths": widths, "mode": self.mode, "sparse": self.sparse}

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *args: Any) -> None:
        stored = state.get(f"{prefix}offsets")
        if stored is not None and not stored.is_meta:
            sizes = tuple(stored.diff().tolist())
            if sizes != self.sizes:
                raise ValueError(
                    f"FieldEmbedding: the state has sizes {sizes}; expected {self.sizes}"
                )
        super()._load_from_state_dict(state, prefix, *args)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"widths": (1,) * len(state["sizes"]), "mode": "sum"} | state)

    def extra_repr(self) -> str:
        shape = f"fields={len(self.sizes)}, rows={len(self.weight)}, dim={self.dim}"
        wide = f", columns={sum(self.widths)}, mode={self.mode!r}" * (max(self.widths) > 1)
        return f"{shape}{wide}, sparse={self.sparse}"

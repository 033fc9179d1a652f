"""One embedding table for all categorical fields."""

import itertools
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from fastrec.nn._arguments import Device, parameter, size
from fastrec.ops._checks import expect_device, expect_ids
from fastrec.ops._field_rows import field_rows


class FieldEmbedding(nn.Module):
    """Ids `[B, N]` to embeddings `[B, N, dim]`. Field i takes the ids 0 to `sizes[i] - 1`.

    With `sparse=True` the table's gradient is a sparse tensor, as in `nn.Embedding`.

    >>> FieldEmbedding([3, 5], dim=4)(torch.tensor([[2, 4]])).shape
    torch.Size([1, 2, 4])
    """

    INITIAL_STD = 0.02  # small, so that an id that was hardly seen adds little noise
    offsets: Tensor  # each field's first row, and then the number of rows

    def __init__(
        self,
        sizes: Iterable[int],
        dim: int,
        *,
        sparse: bool = False,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.sizes = tuple(size(self, f"sizes[{i}]", count) for i, count in enumerate(sizes))
        self.dim, self.sparse = size(self, "dim", dim), sparse
        fields = size(self, "len(sizes)", len(self.sizes))
        self.weight = parameter(sum(self.sizes), self.dim, device=device, dtype=dtype)
        self.register_buffer("offsets", torch.empty(fields + 1, dtype=torch.int64, device=device))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=self.INITIAL_STD)
        self.offsets.copy_(torch.tensor([0, *itertools.accumulate(self.sizes)]))

    def forward(self, ids: Tensor) -> Tensor:
        expect_ids("FieldEmbedding", "ids", ids, "batch", "fields")
        expect_device("FieldEmbedding", "ids", ids, "weight", self.weight)
        if ids.shape[1] != len(self.sizes):
            raise ValueError(
                f"FieldEmbedding: ids has shape {list(ids.shape)}; "
                f"expected [batch, {len(self.sizes)}]"
            )
        rows = field_rows(ids, self.offsets)
        return nn.functional.embedding(rows, self.weight, sparse=self.sparse)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *args: Any) -> None:
        stored = state.get(f"{prefix}offsets")
        if stored is not None and not stored.is_meta:
            sizes = tuple(stored.diff().tolist())
            if sizes != self.sizes:
                raise ValueError(
                    f"FieldEmbedding: the state has sizes {sizes}; expected {self.sizes}"
                )
        super()._load_from_state_dict(state, prefix, *args)

    def extra_repr(self) -> str:
        rows = len(self.weight)
        return f"fields={len(self.sizes)}, rows={rows}, dim={self.dim}, sparse={self.sparse}"

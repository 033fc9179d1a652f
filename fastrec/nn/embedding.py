"""One embedding table for all categorical fields."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from fastrec import ops
from fastrec.backend import empty_table
from fastrec.nn._arguments import Device, choice, size
from fastrec.ops._embedding.fields import MODES
from fastrec.ops.lookup import lookup_entries


class FieldEmbedding(nn.EmbeddingBag):
    """`ops.lookup` with a learned table: ids `[B, N]` to embeddings `[B, N, dim]`.

    Field i takes the ids 0 to `sizes[i] - 1`. With `widths`, it has `widths[i]` adjacent columns of
    ids, and gives their `"sum"` or `"mean"`; where it has several, -1 is an empty slot. `values`
    has the shape of the ids and scales each entry. With `sparse=True` the table's gradient is a
    sparse tensor, for `fastrec.optim`. A call's own `widths` replace the layer's for that call, so
    that a batch needs padding only to its own longest lists. With `pool=False`, a call gives each
    column's scaled embedding, `[B, Σ widths, dim]`, in place of their sum for each field.

    The base class is how `DistributedDataParallel` knows to expect a sparse gradient.

    >>> FieldEmbedding([3, 5], dim=4, widths=[1, 3])(torch.tensor([[2, 4, 0, -1]])).shape
    torch.Size([1, 2, 4])
    """

    INITIAL_STD = 0.02  # It is small, so that an id that was hardly seen adds little noise.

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
        sizes = tuple(size(self, f"sizes[{i}]", count) for i, count in enumerate(sizes))
        dim = size(self, "dim", dim)
        fields = size(self, "len(sizes)", len(sizes))
        widths = [1] * fields if widths is None else widths
        widths = tuple(size(self, f"widths[{i}]", count) for i, count in enumerate(widths))
        if len(widths) != fields:
            raise ValueError(
                f"FieldEmbedding: widths has {len(widths)} entries, but sizes has {fields}"
            )
        choice(self, "mode", mode, MODES)
        table = empty_table((sum(sizes), dim), device, dtype)
        super().__init__(sum(sizes), dim, mode=mode, sparse=sparse, _weight=table)
        self.sizes, self.dim, self.widths = sizes, dim, widths
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=self.INITIAL_STD)

    def forward(  # type: ignore[override]
        self,
        ids: Tensor,
        values: Tensor | None = None,
        widths: Sequence[int] | None = None,
        pool: bool = True,
    ) -> Tensor:
        lookup = ops.lookup if pool else lookup_entries
        return lookup(ids, self.weight, self.sizes, values, **self.options(widths))

    def options(self, widths: Sequence[int] | None = None) -> dict[str, Any]:
        """Returns this table's keyword arguments for `ops.lookup`, `lookup_fm` and `lookup_ffm`."""
        widths = self.widths if widths is None else widths
        return {"widths": widths, "mode": self.mode, "sparse": self.sparse}

    @property
    def offsets(self) -> Tensor:
        """Each field's first row, then the number of rows. A `state_dict` records the fields by it.

        It is computed from `sizes` and is not a buffer, so weight averaging cannot change it.
        """
        return self._offsets(self.weight.device)

    @offsets.setter
    def offsets(self, _: Tensor) -> None:
        """Does nothing. `torch.func.functional_call` assigns every entry of a `state_dict`."""

    def _offsets(self, device: Device) -> Tensor:
        return torch.tensor([0, *itertools.accumulate(self.sizes)], device=device)

    def _save_to_state_dict(self, state: dict[str, Tensor], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(state, prefix, keep_vars)
        state[f"{prefix}offsets"] = self.offsets

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *args: Any) -> None:
        stored = state.pop(f"{prefix}offsets", None)
        if stored is not None and not stored.is_meta and not self._has_offsets(stored):
            sizes = tuple(stored.diff().tolist())
            raise ValueError(f"FieldEmbedding: the state has sizes {sizes}; expected {self.sizes}")
        super()._load_from_state_dict(state, prefix, *args)

    def _has_offsets(self, stored: Tensor) -> bool:
        """Compares offsets, allowing for the rounded floats that an average of states holds."""
        own = self._offsets(stored.device).to(stored.dtype)
        if not stored.is_floating_point() or stored.shape != own.shape:
            return torch.equal(stored, own)
        return torch.allclose(stored, own, rtol=1e-5, atol=0)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Migrates a pickle of format version 1, with no base class and an `offsets` buffer."""
        if "num_embeddings" in state:
            super().__setstate__(state)
            return
        base = nn.EmbeddingBag(sum(state["sizes"]), state["dim"], device="meta")
        super().__setstate__(vars(base) | state)
        del self.offsets

    def extra_repr(self) -> str:
        settings = [f"fields={len(self.sizes)}", f"rows={len(self.weight)}", f"dim={self.dim}"]
        if max(self.widths) > 1:
            settings += [f"columns={sum(self.widths)}", f"mode={self.mode!r}"]
        return ", ".join([*settings, f"sparse={self.sparse}"])

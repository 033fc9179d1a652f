"""Deep cooperative neural networks (Zheng, Noroozi and Yu 2017): ratings from review text."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from fastrec.models.towers import IdTower, TextTower, TfidfTower
from fastrec.nn import DenseFM
from fastrec.nn._arguments import Device, choice, parameter, size
from fastrec.nn._children import reset_children


class DeepCoNN(nn.Module):
    """A user's and an item's documents, as tokens `[B, L]`, to ratings `[B]`.

    With z = (x_user, y_item) from the two towers, rating = w₀ + wᵀz + `fm_dense(z, v)`.

    `vectors` is the `[words, dim]` table of word vectors, frozen unless `train_vectors` is set;
    with `sparse`, its gradient is then a sparse tensor, for `fastrec.optim`.
    `variant` is `"full"`, or one from the paper: `"user"` or `"item"` replace that tower by a
    matrix; `"tfidf"` takes `idf` `[words]` in place of vectors; `"random"` draws the vectors anew;
    `"dp"` scores by w₀ + ⟨x, y⟩. `biases` adds a term for each user and item, unlike the paper.
    Matrices and biases need the numbers of `users` and `items`, and ids in each call. Id 0
    stands for an unknown one, as does leaving the ids out. `initial_bias` is the initial value of
    w₀; training is quicker if that is the mean rating.

    >>> model = DeepCoNN(torch.randn(1000, 50))
    >>> model(torch.randint(1000, (2, 30)), torch.randint(1000, (2, 40))).shape
    torch.Size([2])
    """

    VARIANTS = ("full", "user", "item", "tfidf", "random", "dp")
    text_share: Tensor  # Multiplies the towers' part of a rating. It is 1 until `blend` is called.
    _initial_vectors: Tensor | None = None  # These are kept only if training changes the vectors.
    initial_bias: float = 0.0  # Modules that fastrec 0.1.0 pickled lack this attribute.

    def __init__(
        self,
        vectors: Tensor,
        *,
        filters: int = 100,
        window: int = 3,
        latent: int = 50,
        rank: int = 8,
        dropout: float = 0.5,
        train_vectors: bool = False,
        sparse: bool = False,
        variant: str = "full",
        idf: Tensor | None = None,
        biases: bool = False,
        users: int = 0,
        items: int = 0,
        initial_bias: float = 0.0,
        device: Device = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.variant = choice(self, "variant", variant, self.VARIANTS)
        self.latent = size(self, "latent", latent)
        if not isinstance(vectors, Tensor) or vectors.dim() != 2:
            raise ValueError("DeepCoNN: vectors must be a tensor of shape [words, dim]")
        if variant == "tfidf" and idf is None:
            raise ValueError("DeepCoNN: the tfidf variant needs idf, a weight for each word")
        table = vectors.detach().to(device=device, dtype=dtype, copy=True).contiguous()
        if variant == "random":
            table.normal_().mul_(vectors.std().to(table))
        if train_vectors and variant != "tfidf":
            self._initial_vectors = table.clone() if variant == "random" else vectors.detach()
        embedding = nn.Embedding.from_pretrained(table, freeze=not train_vectors, sparse=sparse)
        like: dict[str, Any] = {"device": table.device, "dtype": table.dtype}
        counts = {"user": users, "item": items}

        def tower(side: str) -> nn.Module:
            if variant == side:
                return IdTower(size(self, f"{side}s", counts[side]), latent, dropout, table)
            if variant == "tfidf" and idf is not None:
                return TfidfTower(idf.to(table), filters, latent, dropout)
            return TextTower(embedding, filters, window, latent, dropout)

        self.towers = nn.ModuleDict({side: tower(side) for side in counts})
        self.initial_bias = initial_bias
        self.offset = parameter(**like)
        self.linear = None if variant == "dp" else parameter(2 * latent, **like)
        self.fm = None if variant == "dp" else DenseFM(2 * latent, rank, **like)
        self.biases = nn.ModuleDict(
            {
                side: nn.Embedding(size(self, f"{side}s", count), 1, padding_idx=0, **like)
                for side, count in counts.items()
                if biases
            }
        )
        self.register_buffer("text_share", torch.empty((), **like))
        self._reset_own_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Draws all weights anew. Word vectors that train return to those the model began with."""
        reset_children(self)
        self._reset_own_parameters()
        vectors = self._initial_vectors
        if vectors is not None and not vectors.is_meta:
            tower = next(x for x in self.towers.values() if isinstance(x, TextTower))
            tower.encoder.embedding.weight.copy_(vectors)

    def _reset_own_parameters(self) -> None:
        """Sets `offset`, which is w₀, to its initial value, and zeroes w and the biases."""
        nn.init.constant_(self.offset, self.initial_bias)
        for values in (self.linear, *self.biases.parameters()):
            if values is not None:
                nn.init.zeros_(values)
        self.text_share.fill_(1)

    @torch.no_grad()
    def blend(self, share: float, mean: float, user_biases: Tensor, item_biases: Tensor) -> None:
        """Mixes this model, with weight `share`, and the bias model mean + b_user + b_item."""
        self.text_share.mul_(share)
        self.offset.mul_(share).add_((1 - share) * mean)
        for own, given in zip(self.biases.parameters(), (user_biases, item_biases), strict=True):
            own.lerp_(given[:, None].to(own), 1 - share)

    def forward(
        self,
        user_tokens: Tensor,
        item_tokens: Tensor,
        user_lengths: Tensor | None = None,
        item_lengths: Tensor | None = None,
        users: Tensor | None = None,
        items: Tensor | None = None,
    ) -> Tensor:
        x = self._tower("user", user_tokens, user_lengths, users)
        y = self._tower("item", item_tokens, item_lengths, items)
        if x.shape[0] != y.shape[0]:
            raise ValueError(
                f"DeepCoNN: got {x.shape[0]} users' documents, but {y.shape[0]} items'"
            )
        base = self.offset + self._bias("user", users) + self._bias("item", items)
        if self.fm is None or self.linear is None:
            return base + self.text_share * (x * y).sum(1)
        z = torch.cat([x, y], 1)
        return base + self.text_share * (z @ self.linear + self.fm(z))

    def encode_users(
        self, tokens: Tensor, lengths: Tensor | None = None, ids: Tensor | None = None
    ) -> Tensor:
        """Returns vectors such that `encode_users(...) @ encode_items(...).T` holds all ratings.

        The FM splits into the pairs within x, those within y, and ⟨Vᵀx, Vᵀy⟩ across them.
        """
        factors, bias = self._encode("user", tokens, lengths, ids)
        return torch.cat([self.text_share * factors, bias + self.offset, torch.ones_like(bias)], 1)

    def encode_items(
        self, tokens: Tensor, lengths: Tensor | None = None, ids: Tensor | None = None
    ) -> Tensor:
        """Returns the items' vectors for the product that `encode_users` describes."""
        factors, bias = self._encode("item", tokens, lengths, ids)
        return torch.cat([factors, torch.ones_like(bias), bias], 1)

    def _encode(
        self, side: str, tokens: Tensor, lengths: Tensor | None, ids: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Returns the factors that meet the other side's, and the terms of this side alone."""
        half = self._tower(side, tokens, lengths, ids)  # x or y, which is one half of z
        bias = half.new_zeros(half.shape[0]) + self._bias(side, ids)
        if self.fm is None or self.linear is None:
            return half, bias[:, None]
        part = slice(self.latent) if side == "user" else slice(self.latent, None)
        # With zeros for the other side, the FM gives the pairs within this one. Calling it also
        # runs its hooks, which may set `v`.
        padding = (0, self.latent) if side == "user" else (self.latent, 0)
        within = half @ self.linear[part] + self.fm(functional.pad(half, padding))
        return half @ self.fm.v[part], (bias + self.text_share * within)[:, None]

    def _tower(
        self, side: str, tokens: Tensor, lengths: Tensor | None, ids: Tensor | None
    ) -> Tensor:
        for name, given in ((f"{side}_lengths", lengths), (f"{side}s", ids)):
            if given is not None and given.shape != tokens.shape[:1]:
                shapes = f"{list(given.shape)}; expected {list(tokens.shape[:1])}"
                raise ValueError(f"DeepCoNN: {name} has shape {shapes}")
        return self.towers[side](tokens, lengths, ids)

    def _bias(self, side: str, ids: Tensor | None) -> Tensor | float:
        return self.biases[side](ids)[:, 0] if self.biases and ids is not None else 0.0

    def extra_repr(self) -> str:
        return f"variant={self.variant!r}"

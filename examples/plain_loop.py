"""fastrec's layers and optimizer in an ordinary PyTorch loop, on synthetic clicks."""

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as log_loss

import fastrec

SIZES, DIM = [100, 50, 20, 1000], 8  # each field's number of ids, and the embedding size


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = fastrec.nn.FieldEmbedding(SIZES, DIM, sparse=True)
        self.mlp = fastrec.nn.MLP(len(SIZES) * DIM + 6, [64, 64], 1, dropout=0.1)

    def forward(self, ids: Tensor) -> Tensor:
        f = self.embedding(ids)  # [batch, 4 fields, DIM]
        pairs = fastrec.ops.pair_inner(f)  # [batch, 6 pairs]
        return fastrec.ops.fm(f) + self.mlp(torch.cat([f.flatten(1), pairs], 1)).squeeze(1)


def batch(rows: int) -> tuple[Tensor, Tensor]:
    """A click is likely where the first two ids are both odd or both even: an interaction."""
    ids = torch.stack([torch.randint(size, (rows,)) for size in SIZES], 1)
    return ids, torch.bernoulli(0.9 - 0.8 * ((ids[:, 0] + ids[:, 1]) % 2))


torch.manual_seed(0)
model = Model()
optimizer = fastrec.optim.Adam(model.parameters(), lr=0.01)  # sparse and dense weights together
for _ in range(300):
    ids, clicks = batch(512)
    optimizer.zero_grad()
    log_loss(model(ids), clicks).backward()
    optimizer.step()

ids, clicks = batch(10_000)
with torch.no_grad():
    print(f"test log loss, where chance is 0.693: {log_loss(model.eval()(ids), clicks):.3f}")

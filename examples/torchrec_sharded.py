"""fastrec's layers on top of TorchRec's sharded tables, for tables too large for one device.

    torchrun --nproc-per-node 2 examples/torchrec_sharded.py

TorchRec spreads the tables over the processes and updates them in their backward pass. Each process
gets the embeddings of its own rows, `[batch, fields, dim]`, which is what fastrec's layers take.
The layers are replicated. It runs on GPUs if there are any, and needs `torchrec`.
"""

import os

import torch
import torchrec
from torch import distributed, nn
from torch.nn.functional import binary_cross_entropy_with_logits
from torchrec.distributed import DistributedModelParallel
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.optim.apply_optimizer_in_backward import apply_optimizer_in_backward

import fastrec
from fastrec.data.rows import Rows
from fastrec.data.synthetic import synthetic_clicks

DIM, UNITS, BATCH, EPOCHS = 16, 128, 256, 3


class ShardedPNN(nn.Module):
    def __init__(self, sizes: list[int]) -> None:
        super().__init__()
        self.names = [f"field{i}" for i in range(len(sizes))]
        tables = [
            torchrec.EmbeddingBagConfig(
                name=name,
                feature_names=[name],
                num_embeddings=size,
                embedding_dim=DIM,
                weight_init_min=-0.03,
                weight_init_max=0.03,
            )
            for name, size in zip(self.names, sizes, strict=True)
        ]
        # On the meta device they take no memory until each process makes its own shards.
        self.tables = torchrec.EmbeddingBagCollection(tables, device=torch.device("meta"))
        self.product = fastrec.nn.ProductLayer(len(sizes), DIM, UNITS, input_std=0.02)
        self.head = nn.Linear(UNITS, 1)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        values = ids.T.flatten()
        bags = torchrec.KeyedJaggedTensor(self.names, values, lengths=torch.ones_like(values))
        embeddings = self.tables(bags).to_dict()
        fields = torch.stack([embeddings[name] for name in self.names], 1)
        return self.head(self.product(fields))[:, 0] + fastrec.ops.fm(fields)


class TableWise(EmbeddingBagCollectionSharder):
    """Forces table-wise sharding. TorchRec would otherwise replicate tables this small."""

    def sharding_types(self, compute_device_type: str) -> list[str]:
        return ["table_wise"]


def main() -> None:
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    rank, processes = distributed.get_rank(), distributed.get_world_size()
    torch.manual_seed(0)
    data = synthetic_clicks()

    pnn = ShardedPNN(data.sizes)
    dense = [*pnn.product.parameters(), *pnn.head.parameters()]
    apply_optimizer_in_backward(torch.optim.Adagrad, pnn.tables.parameters(), {"lr": 0.05})
    model = DistributedModelParallel(pnn, device=device, sharders=[TableWise()])
    optimizer = fastrec.optim.Adam(dense, 2e-3)
    local = [name for name, table in model.plan.plan["tables"].items() if rank in table.ranks]
    print(f"process {rank} holds {', '.join(local)}\n", end="", flush=True)

    def loss_on(rows: Rows, batch: torch.Tensor) -> torch.Tensor:
        shard = batch.view(processes, -1)[rank]
        logits = model(rows.inputs[0][shard].to(device))
        return binary_cross_entropy_with_logits(logits, rows.targets[shard].to(device))

    size = BATCH * processes
    full_batches = len(data.train) // size
    for epoch in range(1, EPOCHS + 1):
        for batch in torch.randperm(len(data.train)).split(size)[:full_batches]:
            optimizer.zero_grad()
            loss_on(data.train, batch).backward()
            optimizer.step()
        with torch.no_grad():
            loss = loss_on(data.test, torch.arange(len(data.test) // size * size)) / processes
        distributed.all_reduce(loss)
        if rank == 0:
            print(f"epoch {epoch}: test log loss {loss:.4f}", flush=True)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()

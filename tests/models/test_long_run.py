import psutil
import pytest
import torch

from fastrec import models, optim


@pytest.mark.slow
def test_memory_is_flat_over_100000_steps_of_changing_batch_sizes():
    sizes = [1000, 30, 7, 500]
    kinds = [
        *(
            models.PNN(sizes, 8, [16, 8], product=x, dropout=0.1, sparse=True)
            for x in ("both", "kernel")
        ),
        models.FM(sizes, 8, sparse=True),
        models.FFM(sizes, 4, sparse=True),
        models.DeepCoNN(torch.randn(1000, 8), filters=8, latent=4),
    ]
    optimizers, resident = [optim.Adam(model.parameters()) for model in kinds], []
    for step in range(100_000):
        model, optimizer = kinds[step % len(kinds)], optimizers[step % len(kinds)]
        ids = (torch.rand(1 + step * 37 % 601, len(sizes)) * torch.tensor(sizes)).long()
        optimizer.zero_grad()
        (model(ids, ids) if model is kinds[-1] else model(ids)).square().mean().backward()
        optimizer.step()
        if step in (10_000, 99_999):
            resident.append(psutil.Process().memory_info().rss)
    assert resident[1] - resident[0] < 90_000 * 50  # under 50 bytes a step

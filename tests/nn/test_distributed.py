"""Sparse tables under a user's own `DistributedDataParallel`."""

import copy
import datetime
import os

import torch
from torch import distributed, multiprocessing
from torch.nn.parallel import DistributedDataParallel

from fastrec import models, optim
from tests.compare import assert_close

PROCESSES = 2


def train_beside_one_process(rank, rendezvous):
    """Steps on a share of each batch give the weights that steps on the whole batch do."""
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    timeout = datetime.timedelta(seconds=60)
    distributed.init_process_group(
        "gloo", f"file://{rendezvous}", timeout, world_size=PROCESSES, rank=rank
    )
    torch.manual_seed(0)
    fields = {"sizes": [5, 9], "dim": 4, "widths": [1, 2], "sparse": True}
    networks = [kind(**fields, hidden=[8]) for kind in (models.DeepFM, models.PNN)]
    for alone in [models.FM(**fields), models.FFM(**fields), *networks]:
        shared = DistributedDataParallel(copy.deepcopy(alone))
        for ids in torch.randint(5, (3, 8, 3)):
            for model, rows in ((alone, ids), (shared, ids[rank::PROCESSES])):
                model.zero_grad()
                (model(rows) - 1).square().mean().backward()
                optim.SGD(model.parameters(), 0.1).step()
        assert shared.module.embedding.weight.grad.is_sparse
        assert_close(list(shared.parameters()), list(alone.parameters()))
    distributed.destroy_process_group()


def test_two_processes_train_as_one(tmp_path):
    multiprocessing.spawn(train_beside_one_process, (tmp_path / "rendezvous",), PROCESSES)

"""The trainer lets a GPU's queue run empty only to read a loss or scores.

An optimizer's step also waits for the event after its batch's look-ups. That leaves the backward
pass in the queue, and torch's sync debug mode does not count it.
"""

from unittest import mock

import numpy as np
import pytest
import torch

from fastrec.data.storage.padded import FieldEntries
from fastrec.data.storage.ragged import RaggedFileRows
from fastrec.data.utils.transfer import ALIGNMENT, pack, to_device, unpack
from fastrec.train.loop import Trainer
from tests.gpu.devices import needs_gpu, waiting_for_the_gpu
from tests.gpu.runs import RUNS, run

CUDA = torch.device("cuda")


def assorted_tensors():
    return [
        torch.randint(9, (3, 5), dtype=torch.int32),
        torch.zeros(0, 4),
        torch.randn(7, 3).T,
        torch.tensor(True),
        torch.arange(2**40, 2**40 + 9)[1::2],
    ]


def test_packed_tensors_keep_their_values_and_are_aligned():
    tensors = assorted_tensors()
    views = unpack(pack(tensors, pin_memory=False).clone(), tensors)
    torch.testing.assert_close(views, tensors, rtol=0, atol=0)
    assert all(view.data_ptr() % ALIGNMENT == 0 for view in views)


@needs_gpu
def test_cuda_copies_that_queue_behind_other_work_keep_their_own_values():
    matrix, batches = torch.ones(4096, 4096, device=CUDA), [assorted_tensors() for _ in range(20)]
    for _ in range(20):
        matrix @ matrix
    with waiting_for_the_gpu(allowed=False):
        sent = [to_device(batch, CUDA) for batch in batches]
    assert all(x.is_cuda for batch in sent for x in batch)
    torch.testing.assert_close(sent, batches, rtol=0, atol=0, check_device=False)


@needs_gpu
def test_cuda_batches_of_ragged_rows_do_not_wait():
    lengths = np.array([1, 40, 2, 1, 1])  # The long row gets a bucket of its own.
    rows, slots = np.repeat(np.arange(5), lengths), np.concatenate([np.arange(n) for n in lengths])
    stored = RaggedFileRows([40], weighted=False)
    stored.append([FieldEntries(slots, None, rows, slots)], np.ones(5, bool), np.zeros(5))
    scale = torch.ones((), device=CUDA, requires_grad=True)

    def count_entries(ids, widths):
        return scale * (ids >= 0).sum(1)

    with waiting_for_the_gpu(allowed=False):
        buffer = stored.take(np.arange(5)).to(CUDA)
        counts = buffer.call_model(count_entries, slice(None), CUDA)
        (counts - buffer.targets).sum().backward()
    assert counts.tolist() == lengths.tolist()


@needs_gpu
@pytest.mark.parametrize("name", [name for name in RUNS if "train_vectors" not in name])
def test_cuda_steps_wait_only_to_read_the_loss(tmp_path, name):
    """Word vectors that train are left out, since finding a batch's distinct words has to wait."""
    train_epoch, sync, steps_in_epochs, steps_at_syncs = Trainer._train_epoch, Trainer._sync, [], []

    def strict_epoch(trainer, *args):
        before = trainer.progress.steps
        # The first epoch builds the kernels and the optimizer's state.
        with waiting_for_the_gpu(allowed=trainer.progress.epoch == 1):
            train_epoch(trainer, *args)
        steps_in_epochs.append(trainer.progress.steps - before)

    def allowed_sync(trainer, *args):
        steps_at_syncs.append(trainer.progress.steps)
        with waiting_for_the_gpu(allowed=True):
            return sync(trainer, *args)

    with (
        mock.patch.object(Trainer, "_train_epoch", strict_epoch),
        mock.patch.object(Trainer, "_sync", allowed_sync),
        mock.patch("fastrec.data.rows.MAX_BUFFER_ROWS", 1024),  # An epoch then has several.
    ):
        run(name, "cuda", tmp_path, epochs=2)
    assert len(steps_in_epochs) >= 2
    assert len(steps_at_syncs) < sum(steps_in_epochs) / 8

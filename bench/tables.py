"""Look-up and Adagrad update against FBGEMM, and steps on a table ten times as large."""

import itertools

import torch
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import EmbeddingLocation, PoolingMode
from fbgemm_gpu.split_table_batched_embeddings_ops_training import (
    ComputeDevice,
    SplitTableBatchedEmbeddingBagsCodegen,
)

from bench import clicks, steps
from bench.markdown import show
from fastrec import nn, optim
from fastrec.bench import report, timing
from tests.compare import error

RATE, EPS, BATCHES = 0.01, 1e-8, 64


def updates(sizes, dim, batch, uniform):
    """Each contender's step, from ids in the form that it takes, once all are seen to agree."""
    ours = nn.FieldEmbedding(sizes, dim, sparse=True)
    plain = torch.nn.Embedding.from_pretrained(ours.weight.detach().clone(), False, sparse=True)
    fbgemm = SplitTableBatchedEmbeddingBagsCodegen(
        [(size, dim, EmbeddingLocation.HOST, ComputeDevice.CPU) for size in sizes],
        optimizer=EmbOptimType.EXACT_ADAGRAD, learning_rate=RATE, eps=EPS,
        pooling_mode=PoolingMode.SUM, stochastic_rounding=False,
    )  # fmt: skip
    parts = zip(fbgemm.split_embedding_weights(), ours.weight.detach().split(sizes), strict=True)
    for theirs, own in parts:
        theirs.copy_(own)
    ids, bags = (
        clicks.ids(sizes, BATCHES * batch, uniform).split(batch),
        torch.arange(batch * len(sizes) + 1),
    )
    grad = torch.randn(batch, len(sizes), dim)

    def stepper(layer, optimizer, inputs):
        def step():
            optimizer.zero_grad()
            layer(next(inputs)).backward(grad)
            optimizer.step()

        return step

    by_field = itertools.cycle([x.T.flatten() for x in ids])
    rows = itertools.cycle([x + clicks.offsets(sizes) for x in ids])
    found = {
        "fastrec": stepper(
            ours, optim.Adagrad(ours.parameters(), RATE, eps=EPS), itertools.cycle(ids)
        ),
        "FBGEMM": lambda: fbgemm(next(by_field), bags).backward(grad.flatten(1)),
        "sparse torch": stepper(
            plain, torch.optim.Adagrad(plain.parameters(), RATE, eps=EPS), rows
        ),
    }
    for step in [*found.values()] * 2:
        step()
    for weight in (torch.cat(fbgemm.split_embedding_weights()), plain.weight):
        if error(ours.weight, weight) > 1e-4:
            raise ArithmeticError("the updates disagree")
    return found


def update_rows():
    for dim, batch, uniform in [
        (16, 4096, False),
        (16, 4096, True),
        (64, 4096, False),
        (16, 128, False),
    ]:
        times = timing.take_turns(updates(clicks.sizes(), dim, batch, uniform), 3)
        name = f"B={batch} M={dim}, {'uniform' if uniform else 'Zipf'} ids"
        yield [
            name,
            *(f"{t * 1e3:.3g}" for t in times.values()),
            f"{times['FBGEMM'] / times['fastrec']:.2f}",
        ]


def growth_rows():
    small = clicks.sizes(2_000_000)
    batches = steps.make_batches(small, 4096)
    spread = [(ids * 10, labels) for ids, labels in batches]
    for name in ("fm", "pair"):
        models = [steps.build(name, sizes, "cpu") for sizes in (small, [10 * x for x in small])]
        optimizers = [optim.Adam(model.parameters()) for model in models]
        runs = [(0, batches), (1, batches), (1, spread)]
        found = {i: steps.stepper(models[k], [optimizers[k]], b) for i, (k, b) in enumerate(runs)}
        times = timing.take_turns(found, 5)
        yield [
            steps.title(name),
            f"{times[0] * 1e3:.3g}",
            *(f"{times[i] / times[0] - 1:+.0%}" for i in (1, 2)),
        ]


def main():
    machine = report.machine("cpu")
    header = ["", "fastrec ms", "FBGEMM ms", "sparse torch ms", "× FBGEMM"]
    show(f"Look-up and Adagrad update: {machine}", header, update_rows())
    header = ["", "2M rows, ms", "20M rows, same ids", "20M rows, ids × 10"]
    show("Steps as the table grows", header, growth_rows())


if __name__ == "__main__":
    main()

"""Times a look-up with its Adagrad update against FBGEMM and torch's sparse `nn.Embedding`."""

import itertools

import torch
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import EmbeddingLocation, PoolingMode
from fbgemm_gpu.split_table_batched_embeddings_ops_training import (
    ComputeDevice,
    SplitTableBatchedEmbeddingBagsCodegen,
)

from bench.results import output
from bench.synthetic import clicks
from fastrec import nn, optim
from fastrec.bench import report, timing
from fastrec.bench.compare import OURS
from tests.compare import error

LEARNING_RATE, EPS, BATCHES = 0.01, 1e-8, 64
CASES = [
    {"batch": 4096, "dim": 16, "uniform": False},
    {"batch": 4096, "dim": 16, "uniform": True},
    {"batch": 4096, "dim": 64, "uniform": False},
    {"batch": 128, "dim": 16, "uniform": False},
]


def fbgemm_copy(weight, sizes):
    """Returns FBGEMM's tables with the same weights. Their backward pass also updates them."""
    tables = SplitTableBatchedEmbeddingBagsCodegen(
        [(size, weight.shape[1], EmbeddingLocation.HOST, ComputeDevice.CPU) for size in sizes],
        optimizer=EmbOptimType.EXACT_ADAGRAD,
        learning_rate=LEARNING_RATE,
        eps=EPS,
        pooling_mode=PoolingMode.SUM,
        stochastic_rounding=False,
    )
    for theirs, ours in zip(tables.split_embedding_weights(), weight.split(sizes), strict=True):
        theirs.copy_(ours)
    return tables


def make_steps(sizes, batch, dim, uniform):
    """Returns each contender's step, on ids in the form that it takes, once all agree."""
    ours = nn.FieldEmbedding(sizes, dim, sparse=True)
    plain = torch.nn.Embedding.from_pretrained(ours.weight.detach().clone(), False, sparse=True)
    fbgemm = fbgemm_copy(ours.weight.detach(), sizes)
    batches = clicks.draw_ids(sizes, BATCHES * batch, uniform).split(batch)
    grad = torch.randn(batch, len(sizes), dim)

    def step_of(layer, adagrad, inputs):
        optimizer = adagrad(layer.parameters(), LEARNING_RATE, eps=EPS)
        inputs = itertools.cycle(inputs)

        def step():
            optimizer.zero_grad()
            layer(next(inputs)).backward(grad)
            optimizer.step()

        return step

    ids_by_field = itertools.cycle([ids.T.flatten() for ids in batches])
    bag_offsets = torch.arange(batch * len(sizes) + 1)
    table_rows = [ids + clicks.offsets(sizes) for ids in batches]
    steps = {
        OURS: step_of(ours, optim.Adagrad, batches),
        "FBGEMM": lambda: fbgemm(next(ids_by_field), bag_offsets).backward(grad.flatten(1)),
        "sparse torch": step_of(plain, torch.optim.Adagrad, table_rows),
    }
    for step in [*steps.values()] * 2:
        step()
    for weight in (torch.cat(fbgemm.split_embedding_weights()), plain.weight):
        if error(ours.weight, weight) > 1e-4:
            raise ArithmeticError("the updates disagree")
    return steps


def rows(options):
    for case in CASES:
        steps = make_steps(clicks.field_sizes(options.table_rows), **case)
        seconds = timing.take_turns(steps, options.seconds)
        name = f"B={case['batch']} M={case['dim']}, {'uniform' if case['uniform'] else 'Zipf'} ids"
        yield {"case": name, "seconds": seconds, "speedup": seconds["FBGEMM"] / seconds[OURS]}


def main():
    parser = output.parser(__doc__)
    parser.add_argument(
        "--table-rows", type=int, default=clicks.TABLE_ROWS, help="ids in all fields"
    )
    parser.add_argument("--seconds", type=float, default=3, help="least time for each row")
    options = parser.parse_args()
    measured = output.collect(rows(options))
    run = report.record("fbgemm_update", "cpu", table_rows=options.table_rows, rows=measured)
    output.finish(run, options.out)


if __name__ == "__main__":
    main()

"""Times Adam with L2 decay on a whole table, alone and within training steps."""

import itertools
import time

import torch

from bench.results import output
from bench.synthetic import clicks
from bench.training import steps
from fastrec import nn, optim
from fastrec.bench import report, timing
from fastrec.bench.compare import OURS
from fastrec.ops.update_rows.backlog import MAX_STEPS
from fastrec.optim._deferred import DeferredSteps
from tests.compare import error

WEIGHT_DECAY = 1e-5
FFM_DIM = 4 * clicks.FIELDS
MODES = ("touched rows", "all rows", "deferred")
TURN_STEPS = 16


def optimizer_steps(sizes, batch, dim):
    """Returns each contender's step on one fixed gradient, once all agree."""
    table = nn.FieldEmbedding(sizes, dim, sparse=True)
    out = table(clicks.draw_ids(sizes, batch))
    out.backward(torch.randn_like(out) / batch)
    optimizers = {OURS: optim.Adam(table.parameters(), weight_decay=WEIGHT_DECAY, all_rows=True)}
    dense_grad, weights = table.weight.grad.to_dense(), []
    for name, options in {"torch": {}, "torch, fused": {"fused": True}}.items():
        weight = table.weight.detach().clone().requires_grad_()
        weight.grad = dense_grad
        optimizers[name] = torch.optim.Adam([weight], weight_decay=WEIGHT_DECAY, **options)
        weights.append(weight)
    for optimizer in [*optimizers.values()] * 2:
        optimizer.step()
    if any(error(table.weight, weight) > 1e-5 for weight in weights):
        raise ArithmeticError("the updates disagree")
    return {name: optimizer.step for name, optimizer in optimizers.items()}


def optimizer_rows(options):
    for dim in (1, 10, 16, FFM_DIM):
        # The contenders hold ten tables between them, so the widest gets fewer rows.
        sizes = clicks.field_sizes(options.table_rows // (10 if dim == FFM_DIM else 1))
        seconds = timing.take_turns(optimizer_steps(sizes, options.batch, dim), options.seconds)
        yield {"table": [sum(sizes), dim], "seconds": seconds}


class Run:
    """A model in training, in one of the `MODES`."""

    def __init__(self, name, sizes, batches, mode):
        self.model = steps.build_model(name, sizes)
        tables = [x for x in self.model.modules() if isinstance(x, nn.FieldEmbedding)]
        optimizer = optim.Adam(
            self.model.parameters(), weight_decay=WEIGHT_DECAY, all_rows=mode != "touched rows"
        )
        self.deferred = DeferredSteps(optimizer, tables if mode == "deferred" else [])
        self.step = steps.make_step(self.model, [optimizer], batches)
        self.batches = itertools.cycle(batches)

    def train(self, turn, ends_epoch):
        """Takes a turn's steps, and returns their seconds."""
        torch.manual_seed(turn)  # Every mode gets the same dropout.
        start = time.perf_counter()
        for ids, _ in itertools.islice(self.batches, TURN_STEPS):
            self.deferred.catch_up(ids)
            self.step()
        if ends_epoch:
            self.deferred.catch_up_all()
        return time.perf_counter() - start


def training_rows(options):
    """Gives means over an epoch and not medians, since deferred work falls unevenly on steps."""
    sizes, turns = clicks.field_sizes(options.table_rows), max(1, options.steps // TURN_STEPS)
    ids = clicks.draw_ids(sizes, turns * TURN_STEPS * options.batch)
    labels = clicks.draw_labels(sizes, ids)
    batches = list(zip(ids.split(options.batch), labels.split(options.batch), strict=True))
    for name in options.names or ("inner", "fm"):
        runs = {mode: Run(name, sizes, batches, mode) for mode in MODES}
        seconds = dict.fromkeys(MODES, 0.0)
        for turn, mode in itertools.product(range(turns), MODES):
            seconds[mode] += runs[mode].train(turn, turn == turns - 1) / len(batches)
        if not all(map(torch.equal, *(runs[mode].model.parameters() for mode in MODES[1:]))):
            raise ArithmeticError("the deferred steps disagree")
        yield {"model": steps.TITLES[name], "seconds": seconds}


def main():
    parser = output.parser(__doc__)
    steps.add_size_options(parser)
    parser.add_argument("names", nargs="*", help="the models to train; by default inner and fm")
    parser.add_argument("--steps", type=int, default=MAX_STEPS, help="steps in the epoch")
    parser.add_argument("--seconds", type=float, default=3, help="least time for each table")
    options = parser.parse_args()
    output.check_names(parser, options.names, [x for x in steps.TITLES if x != "deepconn"])
    run = report.record(
        "all_rows",
        "cpu",
        batch=options.batch,
        steps=options.steps,
        rows=output.collect(optimizer_rows(options)),
        training=output.collect(training_rows(options)),
    )
    output.finish(run, options.out)


if __name__ == "__main__":
    main()

"""Times a pairwise PNN step against DeepCTR-Torch's and torchfm's, whose Adam is dense."""

import torch
from torchfm.model.pnn import ProductNeuralNetworkModel

import tests.peers.layers  # noqa: F401  (turns DeepCTR-Torch's version check off)
from bench.results import output
from bench.synthetic import clicks
from bench.training import steps
from fastrec import optim
from fastrec.bench import report, timing
from fastrec.bench.compare import OURS

DIM = 10  # that of fastrec's pairwise PNN in `steps.build_model`


def library_step(model, batches):
    """Makes the step of a model that returns probabilities."""
    optimizer = torch.optim.Adam(model.parameters(), steps.LEARNING_RATE)
    return steps.make_step(lambda ids: model(ids).flatten().logit(1e-6), [optimizer], batches)


def rows(batch, table_rows):
    from deepctr_torch.inputs import SparseFeat  # only after the version check is off
    from deepctr_torch.models import PNN

    sizes = clicks.field_sizes(table_rows)
    batches = steps.make_batches(sizes, batch)
    columns = [SparseFeat(f"c{i}", size, DIM) for i, size in enumerate(sizes)]
    theirs = {
        "DeepCTR-Torch": PNN(columns, steps.HIDDEN, dnn_dropout=steps.DROPOUT),
        "torchfm": ProductNeuralNetworkModel(sizes, DIM, steps.HIDDEN, steps.DROPOUT),
    }
    ours = steps.build_model("pair", sizes)
    optimizer = optim.Adam(ours.parameters(), steps.LEARNING_RATE)
    contenders = {OURS: steps.make_step(ours, [optimizer], batches)}
    contenders |= {name: library_step(model, batches) for name, model in theirs.items()}
    times = timing.take_turns(contenders, 0)
    return [
        {"library": name, "seconds": seconds, "speedup": seconds / times[OURS]}
        for name, seconds in times.items()
    ]


def main():
    parser = output.parser(__doc__)
    steps.add_size_options(parser)
    options = parser.parse_args()
    sizes = {"batch": options.batch, "table_rows": options.table_rows}
    output.finish(report.record("pnn_libraries", "cpu", **sizes, rows=rows(**sizes)), options.out)


if __name__ == "__main__":
    main()

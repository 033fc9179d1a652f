"""A pairwise PNN step against DeepCTR-Torch's and torchfm's, whose Adam is dense."""

import torch
from torchfm.model.pnn import ProductNeuralNetworkModel

import tests.peers.layers  # noqa: F401  (turns DeepCTR-Torch's version check off)
from bench import clicks, steps
from bench.markdown import show
from fastrec.bench import timing

DIM = 10


def rows():
    from deepctr_torch.inputs import SparseFeat
    from deepctr_torch.models import PNN

    sizes = clicks.sizes()
    batches = steps.make_batches(sizes, 4096)
    columns = [SparseFeat(f"c{i}", size, DIM) for i, size in enumerate(sizes)]
    theirs = {
        "DeepCTR-Torch": PNN(columns, steps.HIDDEN, dnn_dropout=steps.DROPOUT),
        "torchfm": ProductNeuralNetworkModel(sizes, DIM, steps.HIDDEN, steps.DROPOUT),
    }
    found = {"fastrec": steps.contenders("pair", sizes, batches, False)["fastrec"]}
    for name, model in theirs.items():
        optimizer = torch.optim.Adam(model.parameters(), steps.RATE)
        found[name] = steps.stepper(
            lambda x, m=model: m(x).flatten().logit(1e-6), [optimizer], batches
        )
    times = timing.take_turns(found, 0)
    for name, seconds in times.items():
        yield [name, f"{seconds * 1e3:.0f}", f"{seconds / times['fastrec']:.1f}"]


if __name__ == "__main__":
    show("Pairwise PNN steps in other libraries", ["", "ms", "× fastrec's time"], rows())

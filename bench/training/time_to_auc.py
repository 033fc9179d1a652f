"""Times how soon the default PNN reaches the best validation AUC of DeepCTR-Torch and LightGBM.

Each contender's clock starts at the CSV files, and includes its validation. A curve is a list of
(seconds, validation AUC).
"""

import time

import lightgbm
import pandas as pd
import torch
from sklearn.metrics import roc_auc_score
from torch.nn.functional import binary_cross_entropy

import tests.peers.layers  # noqa: F401  (turns DeepCTR-Torch's version check off)
from bench.results import output
from bench.training import click_sets
from fastrec.bench import report
from fastrec.train import Watcher, train

# The recipe of the BARS benchmark, with the sizes that suit sets of a few hundred thousand rows.
DIM, HIDDEN, DROPOUT, LEARNING_RATE, BATCH = 10, (128, 128), 0.2, 2e-3, 2048
PENALTIES = (0.05, 0.01)
MAX_EPOCHS = 60
LIGHTGBM_SETTINGS = (
    {"num_leaves": 31, "learning_rate": 0.1},
    {"num_leaves": 255, "learning_rate": 0.1},
)
MAX_TREES, TREES_OF_PATIENCE = 2000, 30


class Curve(Watcher):
    def __init__(self):
        self.started, self.points = time.perf_counter(), []

    def add(self, auc):
        self.points.append((time.perf_counter() - self.started, float(auc)))

    def epoch(self, record):
        self.add(record["validation_auc"])


def fastrec_curve(folder):
    curve = Curve()
    train("pnn", **click_sets.files(folder) | {"test": None}, test_share=0, watcher=curve)
    return curve.points


def read_ids(folder):
    """Returns the training and validation rows as (ids, labels), and each column's number of ids.

    Every value has an id, and one that training lacks has 0.
    """
    frames = [pd.read_csv(folder / f"{part}.csv") for part in ("train", "valid")]
    labels = [frame.pop("label").to_numpy("float32") for frame in frames]
    known = {name: pd.Index(column.unique()) for name, column in frames[0].items()}
    ids = [pd.DataFrame({x: known[x].get_indexer(frame[x]) + 1 for x in known}) for frame in frames]
    return *zip(ids, labels, strict=True), {name: len(x) + 1 for name, x in known.items()}


def deepctr_curve(folder, penalty):
    """Trains with fused dense Adam in a bare loop, which is faster than the library's own `fit`."""
    from deepctr_torch.inputs import SparseFeat  # only after the version check is off
    from deepctr_torch.layers import DNN
    from deepctr_torch.models import PNN

    curve = Curve()
    *parts, sizes = read_ids(folder)
    (ids, labels), (held_ids, held_labels) = (
        (torch.tensor(x.to_numpy("float32")), torch.tensor(y)) for x, y in parts
    )
    model = PNN([SparseFeat(name, size, DIM) for name, size in sizes.items()], HIDDEN)
    model.dnn = DNN(model.dnn.linears[0].in_features, HIDDEN, dropout_rate=DROPOUT, use_bn=True)
    tables = list(model.embedding_dict.parameters())
    others = [x for name, x in model.named_parameters() if not name.startswith("embedding_dict")]
    groups = [{"params": tables, "weight_decay": penalty}, {"params": others}]
    optimizer = torch.optim.Adam(groups, LEARNING_RATE, fused=True)
    best, stalls = 0, 0
    while stalls < 2 and len(curve.points) < MAX_EPOCHS:
        model.train()
        for batch in torch.randperm(len(ids)).split(BATCH):
            optimizer.zero_grad()
            binary_cross_entropy(model(ids[batch]).flatten(), labels[batch]).backward()
            optimizer.step()
        with torch.no_grad():
            auc = roc_auc_score(held_labels, model.eval()(held_ids).flatten())
        curve.add(auc)
        best, stalls = (auc, 0) if auc > best else (best, stalls + 1)
        if stalls:
            for group in optimizer.param_groups:
                group["lr"] /= 10
    return curve.points


def lightgbm_curve(folder, setting):
    curve = Curve()
    training, validation, sizes = read_ids(folder)
    rows = lightgbm.Dataset(*training, categorical_feature=list(sizes))
    common = {"objective": "binary", "metric": "auc", "verbose": -1}
    lightgbm.train(
        common | setting | {"num_threads": torch.get_num_threads()},
        rows,
        MAX_TREES,
        valid_sets=[lightgbm.Dataset(*validation, reference=rows)],
        callbacks=[
            lambda state: curve.add(state.evaluation_result_list[0][2]),
            lightgbm.early_stopping(TREES_OF_PATIENCE, verbose=False),
        ],
    )
    return curve.points


def seconds_to(auc, curves):
    """Returns the earliest time at which any of the curves reaches `auc`, or None."""
    return min((time for curve in curves for time, found in curve if found >= auc), default=None)


def rows(folder):
    """Yields two rows for each rival: for its best AUC, and for one that is 0.005 lower."""
    train("pnn", epochs=1)  # loads the libraries, which no contender's time includes
    ours = fastrec_curve(folder)
    for rival, measure, settings in (
        ("DeepCTR-Torch", deepctr_curve, PENALTIES),
        ("LightGBM", lightgbm_curve, LIGHTGBM_SETTINGS),
    ):
        curves = [measure(folder, setting) for setting in settings]
        best = max(auc for curve in curves for _, auc in curve)
        for auc in (best, best - 0.005):
            yield {
                "set": folder.name,
                "rival": rival,
                "auc": auc,
                "rival_seconds": seconds_to(auc, curves),
                "seconds": seconds_to(auc, [ours]),
            }


def main():
    parser = output.parser(__doc__.partition("\n")[0])
    click_sets.add_folders(parser)
    options = parser.parse_args()
    run = report.record("time_to_auc", "cpu", rows=[])
    measured = (row for folder in options.folders for row in rows(folder))
    output.save_each(measured, run, options.out, "time_to_auc")
    output.show(run)


if __name__ == "__main__":
    main()

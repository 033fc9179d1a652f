"""Records what the installed fastrec stores: `python -m tests.stored.record FOLDER`.

Run it once for each format version, on the commit that releases it. All data is synthetic.
"""

import contextlib
import copy
import json
import sys
from pathlib import Path

import torch

from fastrec.train import train
from tests import manual
from tests.stored import samples
from tests.train.runs import CtrlC


def record_folders(folder):
    for name, count, seed in (("train", 120, 0), ("new", 60, 1)):
        (folder / name).mkdir(parents=True)
        samples.write_data(folder / name, count, seed)
    scores = {}
    for name, (kind, file, options) in samples.RUNS.items():
        model = train(kind, folder / "train" / file, out=folder / name, **options).model
        scores[name] = model.predict(folder / "new" / file).tolist()
    (folder / "scores.json").write_text(json.dumps(scores) + "\n")
    for name in ("pnn", "deepconn"):
        kind, file, options = samples.RUNS[name]
        out = folder / f"{name}-stopped"
        with contextlib.suppress(KeyboardInterrupt):
            train(kind, folder / "train" / file, out=out, watcher=CtrlC(4), **options)
    for picture in folder.glob("*/*.png"):
        if picture.parent.name != "fm":  # one picture is enough, and they are large
            picture.unlink()


def record_modules(folder):
    torch.manual_seed(0)
    pickled, states, results = {}, {}, {}
    for name, (module, inputs) in samples.modules().items():
        module(*inputs)  # moves the batch norms' running statistics
        pickled[name], states[name] = module.eval(), module.state_dict()
        results[name] = module(*inputs).detach()
    module, inputs = samples.modules()["DeepFM"]
    for name, optimizer in samples.optimizers(module.eval()).items():
        samples.step(module, optimizer, inputs)
        state = {"module": module.state_dict(), "optimizer": optimizer.state_dict()}
        states[name] = copy.deepcopy(state)
        results[name] = samples.step(module, optimizer, inputs)
    for name, content in {"modules": pickled, "states": states, "results": results}.items():
        torch.save(content, folder / f"{name}.pt")


def record_programs(folder, root):
    """Keeps the manual's programs as text, so that no formatter or later edit changes them."""
    (folder / "programs").mkdir()
    for name, program in manual.programs(root).items():
        (folder / "programs" / f"{name}.txt").write_text(program, encoding="utf-8")


if __name__ == "__main__":
    record_folders(Path(sys.argv[1]))
    record_modules(Path(sys.argv[1]))
    record_programs(Path(sys.argv[1]), Path(__file__).parents[2])

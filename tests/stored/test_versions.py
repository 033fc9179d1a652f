"""What each released format version stored gives its recorded scores, and goes on training."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from fastrec.train import ModelError, load, train
from tests.stored import samples

VERSIONS = sorted(Path(__file__).parent.glob("version*"))


@pytest.fixture(params=VERSIONS, ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def recorded(stored, name):
    return pytest.approx(json.loads((stored / "scores.json").read_text())[name], rel=1e-5)


@pytest.mark.parametrize("name", samples.RUNS)
def test_a_folder_gives_its_scores_and_learns_from_new_data(stored, name):
    kind, file, _ = samples.RUNS[name]
    new = stored / "new" / file
    assert load(stored / name).predict(new) == recorded(stored, name)
    options = {"start": stored / name, "epochs": 1}
    if kind != "deepconn":  # whose documents take in the new reviews
        train(kind, new, **options, learning_rate=0, out=stored / "unchanged")
        assert load(stored / "unchanged").predict(new) == recorded(stored, name)
    trained = train(kind, new, **options, out=stored / name, overwrite=True).model.predict(new)
    assert np.isfinite(trained).all()
    assert trained != recorded(stored, name)
    assert load(stored / name).predict(new) == pytest.approx(trained, rel=1e-5)


@pytest.mark.parametrize("name", ["pnn", "deepconn"])
def test_a_stopped_run_resumes_to_the_scores_of_the_unbroken_one(stored, name):
    kind, file, options = samples.RUNS[name]
    options = options | {"out": stored / f"{name}-stopped", "resume": True}
    with pytest.raises(ModelError, match="had other data"):
        train(kind, stored / "new" / file, **options)
    model = train(kind, stored / "train" / file, **options).model
    assert model.predict(stored / "new" / file) == recorded(stored, name)


@pytest.mark.parametrize("name", samples.RUNS)
def test_a_finished_run_knows_its_data(stored, name):
    kind, file, options = samples.RUNS[name]
    model = train(kind, stored / "train" / file, **options, out=stored / name, resume=True).model
    assert model.predict(stored / "new" / file) == recorded(stored, name)


def test_pickled_modules_and_state_dicts(stored):
    pickled = torch.load(stored / "modules.pt", weights_only=False)
    states, results = (torch.load(stored / name) for name in ("states.pt", "results.pt"))
    for name, (fresh, inputs) in samples.modules().items():
        fresh.load_state_dict(states[name])
        assert list(fresh.state_dict()) == list(pickled[name].state_dict()) == list(states[name])
        for module in (fresh.eval(), pickled[name]):
            torch.testing.assert_close(module(*inputs), results[name])
            if parameters := list(module.parameters()):
                optimizer = torch.optim.SGD(parameters, 1e-3)
                assert not torch.equal(samples.step(module, optimizer, inputs), results[name])
                assert module.train()(*inputs).isfinite().all()


def test_optimizer_states_give_the_recorded_next_step(stored):
    states, results = (torch.load(stored / name) for name in ("states.pt", "results.pt"))
    module, inputs = samples.modules()["DeepFM"]
    for name, optimizer in samples.optimizers(module.eval()).items():
        module.load_state_dict(states[name]["module"])
        optimizer.load_state_dict(states[name]["optimizer"])
        torch.testing.assert_close(samples.step(module, optimizer, inputs), results[name])

"""The memory check against measured peaks. Run as a module, this measures one case."""

import json
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch

from fastrec.models import FM
from fastrec.train import SettingError, memory, train
from fastrec.train.ema import EMA


def clicks(count):
    return {
        "user": [f"user{row}" for row in range(count)],
        "colour": ["red", "green", "blue"] * (count // 3),
        "label": [0, 1, 0] * (count // 3),
    }


def reviews(words):
    """100 different reviews, in which each of the words comes four times."""
    length = words * 4 // 100
    texts = [[f"w{(row * length + n) % words}" for n in range(length)] for row in range(100)]
    return {
        "user": [f"user{row % 10}" for row in range(100)],
        "item": [f"item{row // 10}" for row in range(100)],
        "rating": [1 + row % 5 for row in range(100)],
        "text": [" ".join([*text, f"only{row}"]) for row, text in enumerate(texts)],
    }


# Each model has about 100 MB of weights, and batches that are small beside them.
CLICKS = {"min_count": 1, "test_share": 0.01, "validation_share": 0.01, "batch_size": 128}
WORDS = {"dim": 1024, "filters": 4, "length": 30}
FILTERS = {"dim": 256, "filters": 2048, "window": 24, "length": 30, "batch_size": 40}
CASES = {
    "table": ("fm", clicks, 6000, CLICKS | {"dim": 4096}),
    "many ids": ("fm", clicks, 1_500_000, CLICKS | {"batch_size": 4096}),
    "one wide layer": ("deepfm", clicks, 300, CLICKS | {"hidden": [5000] * 2}),
    "many layers": ("deepfm", clicks, 300, CLICKS | {"hidden": [2500] * 5}),
    "outer product": (
        "pnn",
        clicks,
        300,
        CLICKS | {"dim": 256, "hidden": [400], "product": "outer"},
    ),
    "filters": ("deepconn", reviews, 50, FILTERS),
    "frozen vectors": ("deepconn", reviews, 25_000, WORDS),
    "trained vectors": ("deepconn", reviews, 25_000, WORDS | {"train_vectors": True}),
}


def measure(case, options):
    kind, make_data, size, usual = CASES[case]
    estimate, estimates = memory.peak_memory, []

    def record(*arguments):
        estimates.append(estimate(*arguments))
        return estimates[-1]

    def quick_vectors(texts, vocabulary, dim, seed):
        return torch.randn(len(vocabulary), dim) / dim**0.5

    torch.set_num_threads(1)
    with (
        mock.patch.object(memory, "peak_memory", record),
        mock.patch("fastrec.train.deepconn.experiment.train_vectors", quick_vectors),
    ):
        train(kind, make_data(size), **usual | {"epochs": 2, "patience": 9} | options)
    # getrusage would also count the peak of the parent process.
    peak_kib = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return {"estimate": estimates[0], "peak": int(peak_kib) * 1024}


def assert_estimate_matches(case, **options):
    command = [
        sys.executable,
        "-m",
        "tests.train.test_peak_memory",
        case,
        json.dumps(options, default=str),
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    measured = json.loads(done.stdout)
    assert 0.94 < measured["estimate"] / measured["peak"] < 1.2


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_the_estimate_matches_the_peak_of_every_kind_of_run(tmp_path, case):
    out = tmp_path / "model"
    assert_estimate_matches(case)
    assert_estimate_matches(case, out=out)
    assert_estimate_matches(case, out=out, resume=True, epochs=4)
    assert_estimate_matches(case, start=out, out=out, overwrite=True)


def test_a_dense_model_is_refused_where_only_five_copies_fit():
    weight_bytes = 4 * 5000 * 5000
    with (
        mock.patch.object(memory, "total_memory", return_value=5.5 * weight_bytes),
        mock.patch.object(memory, "_memory_in_use", return_value=0),
        mock.patch.object(memory, "LIBRARY_BYTES", 0),
        pytest.raises(SettingError, match=r"takes 0\.8 GB to train, but cpu has 0\.6 GB"),
    ):
        train("deepfm", clicks(30), hidden=[5000, 5000])


def test_averages_are_swapped_in_without_a_copy_of_the_table():
    model = torch.nn.Embedding(1001, 4096)
    ema, first = EMA(model, decay=0.9), model.weight.detach().clone()
    torch.nn.init.ones_(model.weight)
    with torch.profiler.profile(profile_memory=True) as profile, ema.applied():
        assert torch.equal(model.weight, first)
    assert max(event.cpu_memory_usage for event in profile.events()) < first.nbytes / 2
    assert torch.equal(ema.averages["weight"], first)
    assert (model.weight == 1).all()


def test_every_process_on_the_machine_is_counted(monkeypatch):
    with torch.device("meta"):
        model = FM([10**8], 16, sparse=True)
    alone = memory.peak_memory(model, torch.device("cpu"))
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert memory.peak_memory(model, torch.device("cpu")) == pytest.approx(4 * alone, rel=0.01)


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1], json.loads(sys.argv[2]))))

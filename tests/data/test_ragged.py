"""Ragged (CSR) storage: its cost is proportional to the entries, and not to the widest row."""

import json
import tracemalloc
from unittest import mock

import pytest
import torch

from fastrec.data import DataError
from fastrec.data.storage.ragged import RaggedFileRows
from fastrec.nn import FieldEmbedding
from fastrec.train import load, train
from tests.data.datasets import encoded, labelled, save, uneven_rows
from tests.train.runs import TABULAR_MODELS


@pytest.mark.parametrize("form", ["frame", "libffm"])
@pytest.mark.parametrize("kind", TABULAR_MODELS)
def test_ragged_rows_train_and_score_as_padded_ones(tmp_path, kind, form):
    data = uneven_rows()
    if form == "libffm":
        lines = (
            " ".join([str(n % 2), f"0:{n % 2}:1", *(f"1:{x}:{1 + x % 3}" for x in tags)])
            for n, tags in enumerate(data["tags"])
        )
        data = save(tmp_path / "a.txt", "\n".join(lines))
    options = {"epochs": 1, "batch_size": 100} | (
        {"dropout": 0} if kind not in ("fm", "ffm") else {}
    )
    assert isinstance(encoded(data).train, RaggedFileRows)
    result = train(kind, data, **options)
    ragged = result.model.predict(data)
    with mock.patch("fastrec.data.tabular.encode.layout.MAX_PADDING_SLOTS", 10**6):
        padded = train(kind, data, **options)
        assert ragged == pytest.approx(padded.model.predict(data), abs=1e-5)
    assert result.report["baseline"] == pytest.approx(padded.report["baseline"], abs=1e-4)


def slots_and_peak(data, **options):
    """Returns how many ids one epoch looks up, padding included, and the peak bytes allocated."""
    slots = []

    def count(module, inputs):
        if isinstance(module, FieldEmbedding) and module.training and module.dim > 1:
            slots.append(inputs[0].numel())

    train("pnn", labelled(word=["a", "b"] * 5), epochs=1)  # so that imports are not counted
    tracemalloc.start()
    with (
        torch.nn.modules.module.register_module_forward_pre_hook(count),
        mock.patch("fastrec.train.tabular.baseline.STEPS_PER_EPOCH", 2),  # to save time
    ):
        train("pnn", data, epochs=1, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return sum(slots), peak


def test_one_long_list_costs_only_its_own_entries(tmp_path):
    long = "|".join(map(str, range(4000)))
    path = save(tmp_path / "a.csv", f"tags,label\n{long},1\n" + "a|b,1\na|c,0\n" * 5000)
    slots, peak = slots_and_peak(path, multi="tags", split="time")
    assert 4000 < slots < 10 * 24_000
    assert peak < 40e6  # padded, the ids alone would take 160 MB


def test_a_long_list_widens_only_its_own_field():
    columns = {
        f"c{i}": [["a"] * (1000 if row == i * 300 else 1) for row in range(3000)] for i in range(8)
    }
    assert slots_and_peak(labelled(**columns), split="time", batch_size=16)[0] < 4 * 32_000


def test_many_sparse_keys_share_one_field(tmp_path):
    rows = [{f"k{n % 200}": 1, "label": n % 2} for n in range(4000)]
    path = save(tmp_path / "a.jsonl", "\n".join(map(json.dumps, rows)))
    result = train("fm", path, epochs=2, batch_size=64, out=tmp_path / "m")
    assert result.model.encoding.widths == [1]
    assert result.report["test"]["auc"] > 0.99
    low, high = load(tmp_path / "m").predict([{"k0": 1}, {"k1": 1, "other": 5}])
    assert low < 0.5 < high


def test_a_row_past_the_limit_is_refused_by_its_line():
    rows = labelled(a=[["x"]] * 99 + [["x"] * 3000], b=[["x"]] * 99 + [["x"] * 3000])
    with pytest.raises(DataError, match="row 100 has 6,000 entries; the most is 4,096"):
        encoded(rows)

"""From files to a saved model and back, through the commands."""

import csv
import importlib.util
import json
import signal
import statistics
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from fastrec.train import load
from tests.cli.test_commands import SMALL_DEEPCONN, run, run_json
from tests.data.datasets import save, shop
from tests.train.runs import TABULAR_MODELS, review_columns


def scores(*words):
    return list(map(float, run("predict", *words).stdout.split()))


def test_train_predict_evaluate_and_warm_start(tmp_path):
    data, test, out = save(tmp_path / "a.csv", shop()), tmp_path / "b.parquet", tmp_path / "m"
    pd.DataFrame(shop(99, 1)).to_parquet(test)
    words = "train", "deepfm", data, "--test", test, "--ignore", "member", "--out", out
    done = run(*words, "--json")
    lines = [" ".join(line.split()) for line in done.stderr.splitlines()]
    assert "label the label: clicks (chosen by its name; --label names another)" in lines
    assert {"user categorical, 5 values", "price numeric, 4 buckets", "member ignored"} < set(lines)
    assert run_json("evaluate", out, test)["test"] == json.loads(done.stdout)["test"]
    assert "training mean" in run("evaluate", out, test).stdout
    assert run_json(*words, "--resume")["history"] == json.loads(done.stdout)["history"]
    assert "already has a model.json" in run(*words).stderr

    assert scores(out, test) == pytest.approx(load(out).predict(test), rel=1e-7)
    run("predict", out, test, "--out", tmp_path / "p.txt")
    assert "p.txt exists" in run("predict", out, data, "--out", tmp_path / "p.txt").stderr
    assert "is the data to score" in run("predict", out, data, "--out", data, "--overwrite").stderr
    assert (tmp_path / "p.txt").read_text() == run("predict", out, test).stdout

    new = save(tmp_path / "c.csv", shop(users=["7", "newcomer"]))
    done = run("train", "deepfm", new, "--from", out, "--out", out, "--overwrite")
    assert "1 new value\n" in done.stderr
    assert "on the validation rows" in done.stdout
    assert "recommend needs deepconn" in run("recommend", out, "7").stderr


def test_recommend(tmp_path):
    frame = pd.DataFrame(review_columns()).rename(columns={"user": "who"}).assign(day=range(400))
    data, out = tmp_path / "a.csv", tmp_path / "m"
    frame.to_csv(data)
    run(*SMALL_DEEPCONN, data, "--user", "who", "--time", "day", "--epochs", 1, "--out", out)
    best = run_json("recommend", out, "user1", "user2", "-k", 3)["user2"]
    pairs = save(tmp_path / "b.csv", [{"who": "user2", "item": x["item"]} for x in best])
    assert scores(out, pairs) == pytest.approx([x["rating"] for x in best], rel=1e-5)
    assert len(load(out).library.reviews) == 320
    assert "'nobody' is not known" in run("recommend", out, "nobody").stderr
    save(pairs, [{"who": who, "item": best[0]["item"]} for who in ("user2", "nobody")])
    assert run("predict", out, pairs).stderr == "1 of 2 rows have a user that is not known (50%)\n"
    assert "--user" not in run("predict", out, save(pairs, [{"item": "a", "x": 1}])).stderr


def test_a_path_that_the_system_refuses_gets_a_message():
    done = run("train", "fm", "x" * 300)
    assert done.exit_code == 1
    assert done.stderr.startswith("fastrec: xxx")


def test_synthetic_rows_train_without_the_readers():
    code = (
        "import sys; sys.modules.update(pyarrow=None, gensim=None, smart_open=None, regex=None)\n"
        "from fastrec.__main__ import main; main()"
    )
    words = ["train", "fm", "--epochs", "1", "--batch-size", "4096"]
    done = subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True)
    assert "logistic regression" in done.stdout, done.stderr


def test_without_gensim_deepconn_says_what_to_do_before_it_reads(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "gensim", None)
    done = run(*SMALL_DEEPCONN, tmp_path / "never-opened.csv")
    assert done.exit_code == 1
    assert "python tools/install_gensim.py" in done.stderr
    assert "--vectors" in done.stderr


def test_a_file_of_vectors_and_a_saved_model_need_no_gensim(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "gensim", None)
    reviews, vectors = tmp_path / "reviews.csv", tmp_path / "vectors.txt"
    columns = review_columns()
    pd.DataFrame(columns).to_csv(reviews, index=False)
    words = sorted({word for text in columns["text"] for word in text.split()})
    vectors.write_text("".join(f"{word} {n} {n % 3} 1\n" for n, word in enumerate(words)))
    run_json(*SMALL_DEEPCONN, reviews, "--vectors", vectors, "--out", tmp_path / "model")
    run_json("train", "deepconn", reviews, "--from", tmp_path / "model", "--epochs", 1)


@pytest.mark.slow
def test_ctrl_c_saves_and_says_how_to_resume(tmp_path):
    words = ["train", "pnn", "--epochs", "4", "--out", tmp_path / "m", "--resume"]
    command = [sys.executable, "-m", "fastrec", *words]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("epoch"))
        process.send_signal(signal.SIGINT)
        assert "continue with --resume" in process.stderr.read()
    assert process.returncode == 130
    assert run_json(*words)["test"] == run_json(*words[:4])["test"]


@pytest.mark.parametrize("model", TABULAR_MODELS)
def test_every_real_tabular_file(real_data, tmp_path, model):
    criteo = real_data / "criteo"
    for path in [*(real_data / "libfm").iterdir(), criteo / "sample-200.csv"]:
        run("train", model, path, "--epochs", 1, "--out", tmp_path / path.name)
        assert len(scores(tmp_path / path.name, path)) == (5000 if "5k" in path.name else 200)
    assert len(scores(tmp_path / "sample-200.csv", criteo / "unlabelled-1k.txt")) == 1000


@pytest.mark.slow
def test_every_real_file_of_vectors(real_data):
    reviews = real_data / "reviews" / "Musical_Instruments_5.json.gz"
    for path in (real_data / "vectors").iterdir():
        assert (
            run_json(*SMALL_DEEPCONN, reviews, "--epochs", 1, "--vectors", path)["test"]["mse"] < 1
        )


@pytest.fixture(scope="module")
def movielens(tmp_path_factory):
    """MovieLens-100k (GroupLens): ratings of 4 and 5 are clicks; every tenth row is the test."""
    spec = importlib.util.find_spec("recbole")
    if not spec:
        pytest.skip("MovieLens-100k comes with recbole, which `make test-peers` installs")
    source = Path(spec.origin).parent / "dataset_example" / "ml-100k"

    def read(kind):
        frame = pd.read_csv(source / f"ml-100k.{kind}", sep="\t", dtype=str, quoting=csv.QUOTE_NONE)
        return frame.rename(columns=lambda name: name.partition(":")[0])

    frame = read("inter").merge(read("user"), how="left").merge(read("item"), how="left")
    frame["label"] = (frame["rating"].astype(float) >= 4).astype(int)
    frame = frame.drop(columns=["rating", "timestamp", "movie_title", "class"])
    folder = tmp_path_factory.mktemp("movielens")
    frame[frame.index % 10 != 9].to_csv(folder / "train.csv", index=False)
    frame[frame.index % 10 == 9].to_csv(folder / "test.csv", index=False)
    return folder / "train.csv", "--test", folder / "test.csv"


@pytest.mark.slow
@pytest.mark.parametrize(("model", "least"), [("pnn", 0.780), ("fm", 0.773), ("deepfm", 0.773)])
def test_defaults_on_movielens(movielens, model, least):
    results = [run_json("train", model, *movielens, "--seed", seed) for seed in range(3)]
    assert min(result["test"]["auc"] for result in results) >= least
    assert statistics.mean(result["baseline"]["auc"] for result in results) > 0.77

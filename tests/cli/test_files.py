"""The options for files on the command line, and messages that fit the caller."""

import re

import pytest
from typer.testing import CliRunner

from fastrec.cli import app
from fastrec.data import DataError
from fastrec.train import SettingError, train
from tests.cli.test_commands import SMALL_DEEPCONN, run, run_json
from tests.data.datasets import labelled, save

ADULT = "age,work,weight,education,years,marital,job,role,race,sex,gain,loss,hours,country,label"


def test_each_refusal_names_the_option_that_resolves_it(tmp_path):
    lines = [
        f"Zürich;a#b;{1 + n % 2}/3/2024;{n + 1}.500;{('stay', 'go')[n % 2]}\n" for n in range(90)
    ]
    content = "".join(lines).encode("cp1252")
    parts = [save(tmp_path / name, content) for name in ("a.csv", "b.csv")]
    words = ["train", "fm", *parts, "--multi", "tags", "--epochs", 1, "--out", tmp_path / "m"]
    for flag, value in {
        "--encoding": "cp1252",
        "--columns": "city,tags,day,views,label",
        "--positive": "go",
        "--list-separator": "#",
        "--date-order": "dmy",
        "--decimal": ",",
    }.items():
        assert flag in run(*words).stderr
        words += [flag, value]
    done = run(*words)
    assert "on the test rows" in done.stdout
    scoring = [str(tmp_path / "m"), "-", "--encoding", "cp1252"]
    scores = CliRunner().invoke(app, ["predict", *scoring], input=content).stdout
    assert len(scores.split()) == 90
    assert run_json("evaluate", tmp_path / "m", *parts, "--encoding", "cp1252")["test"]["auc"] > 0.5


def test_errors_in_python_name_no_flag(tmp_path):
    rows = labelled(word=["a", "b"] * 10_000, price=["1.5"] * 19_999 + ["$2"])
    mistakes = [{}, {"label": "x"}, {"resume": True}, {"time": "price", "split": "end"}]
    for options in mistakes:
        with pytest.raises((DataError, SettingError)) as caught:
            train("fm", rows, **options)
        assert "--" not in str(caught.value)
    text = "word,price,label\n" + "a,1.5,0\nb,2.5,1\n" * 10_000 + "a,$2,1\n"
    assert "--categorical" in run("train", "fm", save(tmp_path / "a.csv", text)).stderr


def test_options_as_people_write_them():
    rows = labelled(word=["a"] * 100)
    report = train("pnn", rows, hidden=64, lr=0.01, epochs=1).report
    assert (list(report["settings"]["hidden"]), report["settings"]["learning_rate"]) == ([64], 0.01)
    assert report["columns"]["word"] == "categorical, 1 value"
    with pytest.raises(SettingError, match="encoding is 'utf-99'"):
        train("fm", rows, encoding="utf-99")


def test_help_shows_defaults_plainly():
    text = re.sub(r"[│\s]+", " ", run("train", "pnn", "--help").stdout)
    assert "Default: 128,128." in text
    assert "default: (" not in text


def test_scores_without_repeated_rows_are_printed(tmp_path):
    rows = [{"a": n % 20, "b": n // 20, "label": n % 2} for n in range(400)]
    data, test = save(tmp_path / "a.csv", rows[:300]), save(tmp_path / "b.csv", rows[200:])
    done = run("train", "fm", data, "--test", test, "--epochs", 1)
    assert "50% of the test rows repeat a training row" in done.stderr
    assert "on the 100 rows that training has not seen" in done.stdout


@pytest.mark.parametrize(
    ("name", "options", "score", "limit"),
    [
        ("adult/adult.data.gz", ["--columns", ADULT, "--positive", ">50K"], "auc", 0.9),
        ("adult/adult.test.gz", ["--columns", ADULT, "--positive", ">50K"], "auc", 0.85),
        ("movielens/ratings.csv.gz", [], "mse", 1.0),
        ("lastfm/user_artists.dat.gz", ["--label", "weight"], "mse", 1e8),
    ],
)
def test_real_files_train_with_one_command(real_data, name, options, score, limit):
    found = run_json("train", "deepfm", real_data / name, *options, "--epochs", 1)["test"][score]
    assert found > limit if score == "auc" else found < limit


def test_reviews_without_a_header(tmp_path):
    lines = [f"u{n % 7}\ti{n % 9}\t{1 + n % 5}\tgood word{n % 4}\n" for n in range(63)]
    path = save(tmp_path / "a.tsv", "".join(lines))
    assert "--columns" in run(*SMALL_DEEPCONN, path).stderr
    columns = ["--columns", "user,item,rating,text"]
    run(*SMALL_DEEPCONN, path, *columns, "--epochs", 1, "--out", tmp_path / "m")
    assert len(run("predict", tmp_path / "m", path).stdout.split()) == 63

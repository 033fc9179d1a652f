"""The examples that need no other library; tests/peers runs the rest."""

import runpy
from unittest import mock


def run_example(name, pytestconfig, capsys):
    """Runs an example, and returns the lines that it printed."""
    with mock.patch("sys.argv", [name]):
        runpy.run_path(str(pytestconfig.rootpath / "examples" / name), run_name="__main__")
    return capsys.readouterr().out.splitlines()


def last_number(line):
    return float(line.split()[-1])


def test_the_plain_loop_learns_an_interaction(pytestconfig, capsys):
    assert last_number(run_example("plain_loop.py", pytestconfig, capsys)[-1]) < 0.4


def test_deepconn_recommends_and_beats_the_biases(pytestconfig, capsys):
    best, biases, model = run_example("deepconn_reviews.py", pytestconfig, capsys)
    assert best.count("('item") == 3
    assert last_number(model) < last_number(biases)

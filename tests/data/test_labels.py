"""Finding the task, and the positive class, from the label column."""

import numpy as np
import pytest

from fastrec.data import DataError
from fastrec.train import train
from tests.data.datasets import contents, encoded, labelled

WORDS = ["a", "b"] * 50


@pytest.mark.parametrize("names", [("f", "t"), ("N", "Y"), ("no", "Yes"), ("FALSE", "TRUE")])
def test_usual_names_need_no_option(names):
    found = encoded({"word": WORDS, "label": list(names) * 50})
    assert contents(found) == contents(encoded(labelled(word=WORDS)))


@pytest.mark.parametrize("names", [("<=50K", ">50K"), ("view", "click"), (2, 1), (1, 0)])
def test_the_positive_class_can_be_named(names):
    rows = {"word": WORDS, "label": list(names) * 50}
    assert contents(encoded(rows, positive=names[1])) == contents(encoded(labelled(word=WORDS)))


def test_two_other_names_ask_which_is_the_click_and_the_model_remembers():
    rows = {"word": WORDS, "label": ["Stay", "Leave"] * 50}
    with pytest.raises(DataError, match=r"labels 'Leave' and 'Stay'; name the one .* positive="):
        encoded(rows)
    with pytest.raises(
        DataError, match=r"no label 'Go' for positive=. Its labels are: stay, leave"
    ):
        encoded(rows, positive="Go")
    model = train("fm", rows, positive="Leave").model
    assert model.evaluate({"word": ["a", "b"], "label": ["stay.", "LEAVE."]})["test"]["auc"] == 1
    with pytest.raises(DataError, match="row 2 has 'Wait' as its label"):
        model.evaluate({"word": ["a", "b"], "label": ["Stay", "Wait"]})


def test_one_class_is_blamed_on_sorting_only_if_there_are_two():
    with pytest.raises(DataError, match="all of its 100 rows are clicks; a model needs"):
        encoded({"word": WORDS, "label": np.ones(100)})
    with pytest.raises(DataError, match="not sorted by label"):
        encoded({"word": WORDS, "label": np.arange(100) < 90}, split="end")

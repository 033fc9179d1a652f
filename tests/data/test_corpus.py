"""No document holds the review that is being predicted."""

import random

import numpy as np
import pytest
import torch

from fastrec.data import DataError
from fastrec.data.reviews import Reviews
from fastrec.data.reviews.corpus import Corpus


def reviews_of(rows):
    users, items, ratings, texts = map(list, zip(*rows, strict=True))
    return Reviews("synthetic", users, items, np.array(ratings), texts)


def repetitive_rows():
    """Returns reviews whose texts are one word repeated, and recur across users and items."""
    choose = random.Random(0).randrange
    texts = [f"w{n} " * (n % 4 + 2) for n in range(300)] + [""]
    return [(f"u{choose(5)}", f"i{choose(150)}", choose(5), texts[choose(301)]) for _ in range(900)]


@pytest.mark.parametrize("length", [1, 7, 150, 10_000])
def test_documents_are_the_other_training_reviews_joined_and_cut(length):
    corpus = Corpus(reviews_of(repetitive_rows()), length, seed=0)
    encoded = [corpus.vocabulary.encode(words) for words in corpus.sentences]
    known = list(zip(*(x.tolist() for x in corpus.train.inputs), encoded, strict=True))
    for split in (corpus.train, corpus.validation, corpus.test):
        batch = split.batch(torch.arange(len(split)))
        for b, (user, item, text) in enumerate(
            zip(*(x.tolist() for x in split.inputs), strict=True)
        ):
            allowed = [row for row in known if row[2] != text and row[:2] != (user, item)]
            for side, owner in enumerate((user, item)):
                expected = [word for row in allowed if row[side] == owner for word in row[3]]
                assert batch[side][b, : batch[2 + side][b]].tolist() == expected[:length]


def test_a_test_review_that_repeats_a_training_one_is_kept_from_its_documents():
    rows = [("ann", f"i{n}", 3, "Same words, again!") for n in range(20)]
    test = reviews_of([("ann", "new", 5, "same WORDS again !"), ("ann", "new", 1, "secret secret")])
    corpus = Corpus(reviews_of(rows), 500, 0, test)
    _, _, user_lengths, item_lengths, _, items = corpus.test.batch(torch.arange(2))
    assert user_lengths.tolist() == [0, 18 * 4]
    assert item_lengths.tolist() == items.tolist() == [0, 0]
    assert "secret" not in corpus.vocabulary.ids


def test_duplicate_reviews_never_straddle_a_split():
    rows = list(dict.fromkeys(repetitive_rows()))
    corpus = Corpus(reviews_of(rows * 3), 10, 0)
    assert len(corpus.train) + len(corpus.validation) + len(corpus.test) == len(rows)
    assert corpus.duplicate_count == 2 * len(rows)
    with_test = Corpus(reviews_of(rows), 10, 0, test=reviews_of(rows[:100]))
    assert len(with_test.train) + len(with_test.validation) == len(rows) - 100


def test_too_little_data_is_explained():
    with pytest.raises(DataError, match="has 3 distinct reviews"):
        Corpus(reviews_of(repetitive_rows()[:3]), 10, 0)
    with pytest.raises(DataError, match="no word comes twice"):
        Corpus(reviews_of([(str(n), "i", 1, "") for n in range(20)]), 10, 0)

"""An id out of range in the very last batch is reported, although Triton's kernels defer errors."""

import pytest
import torch

from fastrec.data.reviews.corpus import Corpus
from fastrec.data.rows import Rows
from fastrec.data.synthetic import synthetic_clicks, synthetic_reviews
from fastrec.models import FM, DeepCoNN
from fastrec.train.deepconn.recommender import Recommender
from fastrec.train.inference import predict
from fastrec.train.registry import FmSettings
from fastrec.train.tabular.build import build_model, build_trainer
from fastrec.train.tabular.model import TabularModel

SETTINGS = FmSettings(dim=4, batch_size=64, epochs=1)  # The first batch is also the last.


@pytest.fixture
def clicks():
    return synthetic_clicks(60, fields=2)


def with_a_bad_last_id(rows):
    ids = rows.inputs[0].clone()
    ids[-1, 1] = 999
    return Rows((ids,), rows.targets)


@pytest.mark.parametrize("part", ["train", "validation"])
def test_training_reports_it_and_keeps_the_weights_finite(part, clicks, kernel):
    model = build_model(FM, clicks.encoding, SETTINGS).to(kernel.device)
    trainer = build_trainer(model, clicks.encoding, SETTINGS)
    rows = {"train": clicks.train, "validation": clicks.validation}
    rows[part] = with_a_bad_last_id(rows[part])
    with pytest.raises(IndexError, match="got 999"):
        trainer.fit(**rows)
    assert all(weight.isfinite().all() for weight in model.parameters())


@pytest.mark.parametrize("method", ["predict", "evaluate"])
def test_scoring_with_a_module_that_lacks_an_id_reports_it(method, clicks, kernel):
    module = FM([clicks.sizes[0], 5], 4, device=kernel.device)
    score = getattr(TabularModel("fm", SETTINGS, clicks.encoding, module), method)
    with pytest.raises(IndexError, match="field 1 has 5 ids"):
        score({"f0": ["0", "1"], "f1": ["0", "30"], "label": [0, 1]})
    score({"f0": ["0", "1"], "f1": ["0", "1"], "label": [0, 1]})  # The error is not raised twice.


@pytest.fixture
def corpus():
    return Corpus(synthetic_reviews(20, users=4, items=3), 4, 0, None)


def deepconn(words, device):
    return DeepCoNN(torch.randn(words, 4), filters=2, latent=2, device=device)


def item_tower_without_most_words(corpus, device):
    """The item tower runs last, so no later look-up can come upon its error."""
    model = deepconn(len(corpus.vocabulary), device)
    model.towers["item"] = deepconn(1, device).towers["item"]
    return model


def test_deepconn_reports_a_word_without_a_vector_when_it_predicts(corpus, kernel):
    with pytest.raises(IndexError, match="table has 1 rows"):
        predict(item_tower_without_most_words(corpus, kernel.device), corpus.train)


def test_a_recommender_is_not_built_on_a_word_without_a_vector(corpus, kernel):
    with pytest.raises(IndexError, match="table has 1 rows"):
        Recommender(item_tower_without_most_words(corpus, kernel.device), corpus)


def test_a_user_is_not_added_with_a_word_without_a_vector(corpus, kernel):
    words = len(corpus.vocabulary)
    recommender = Recommender(deepconn(words, kernel.device), corpus)
    corpus.vocabulary.ids["novel"] = words
    with pytest.raises(IndexError, match=f"table has {words} rows"):
        recommender.add_users({"new": "novel"})
    assert "new" not in recommender.users

"""One seed's split of some reviews, on which any of DeepCoNN's variants can be trained."""

import copy
import dataclasses
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fastrec.data.messages import spell_option
from fastrec.data.reviews import Reviews
from fastrec.data.reviews.corpus import Corpus
from fastrec.data.reviews.vectors import random_vectors, read_vectors, train_vectors
from fastrec.models import DeepCoNN
from fastrec.train.callbacks import Watcher
from fastrec.train.deepconn.biases import BiasModel, apply_blend, fit_blend
from fastrec.train.deepconn.build import OPTIMIZER_STATES, build_model, build_trainer
from fastrec.train.deepconn.scores import score
from fastrec.train.inference import predict
from fastrec.train.loop import Trainer
from fastrec.train.memory import build_with_memory_check
from fastrec.train.metrics import Scores
from fastrec.train.options import StrPath
from fastrec.train.settings import DeepConnSettings


class Experiment:
    """A split of the reviews, `corpus`, with its word vectors and baselines.

    `vectors` is a file of word vectors, or an embedding table, past whose end words get random
    ones. Without it, word2vec is trained on the training reviews. `split_seed` defaults to `seed`.
    `corpus_options` go to `Corpus`.
    """

    def __init__(
        self,
        reviews: Reviews,
        settings: DeepConnSettings | None = None,
        *,
        seed: int = 0,
        split_seed: int | None = None,
        test: Reviews | None = None,
        vectors: StrPath | Tensor | None = None,
        device: str | torch.device = "cpu",
        **corpus_options: Any,
    ) -> None:
        self.settings, self.seed, self.device = settings or DeepConnSettings(), seed, device
        split_seed = seed if split_seed is None else split_seed
        self.corpus = Corpus(reviews, self.settings.length, split_seed, test, **corpus_options)
        self._vector_source = vectors
        self._make_vectors()
        self.bias_model = BiasModel(self.corpus)

    def with_seed(self, seed: int) -> "Experiment":
        """Returns the experiment with this seed, and so these word vectors, on the same split."""
        if seed == self.seed:
            return self
        other = copy.copy(self)
        other.seed = seed
        other._make_vectors()
        return other

    def _make_vectors(self) -> None:
        vectors, vocabulary, seed = self._vector_source, self.corpus.vocabulary, self.seed
        self.matched = len(vocabulary) - 1  # words that have a vector
        if isinstance(vectors, Tensor):
            drawn = random_vectors(len(vocabulary), vectors.shape[1], seed)
            self.vectors = torch.cat([vectors, torch.from_numpy(drawn[len(vectors) :]).float()])
        elif vectors:
            self.vectors, self.matched = read_vectors(Path(vectors), vocabulary, seed)
        else:
            self.vectors = train_vectors(self.corpus.sentences, vocabulary, self.settings.dim, seed)

    def baselines(self) -> dict[str, Scores]:
        """Returns the test scores of the global `mean`, and of the bias model as `baseline`."""
        return {
            "mean": score(torch.tensor(self.bias_model.mean), self.corpus),
            "baseline": score(self.bias_model.predict(self.corpus.scored), self.corpus),
        }

    def run(
        self, watcher: Watcher | None = None, **changes: Any
    ) -> tuple[DeepCoNN, dict[str, Scores]]:
        """Trains a model, with these `changes` to the settings, and returns it with its scores."""
        trainer = self.build(**changes)
        trainer.fit(self.corpus.train, self.corpus.validation, watcher)
        assert isinstance(trainer.model, DeepCoNN)
        return trainer.model, self.blend_and_score(trainer.model)

    def build(self, **changes: Any) -> Trainer:
        """Builds a new model and its trainer, with these `changes` to the settings."""
        settings = dataclasses.replace(self.settings, **changes)
        torch.manual_seed(self.seed)
        model = build_with_memory_check(
            lambda: build_model(self.corpus, self.vectors, settings),
            torch.device(self.device),
            hint=f"lower {spell_option('filters')}, {spell_option('window')}, "
            f"{spell_option('latent')} or {spell_option('dim')}",
            optimizer_states=OPTIMIZER_STATES,
        )
        return build_trainer(model, settings, self.seed)

    def blend_and_score(self, model: DeepCoNN) -> dict[str, Scores]:
        """Blends a fitted model with the bias model, if it has biases.

        Returns its test scores: `paper` before the blend, and `test` after it.
        """
        corpus = self.corpus
        paper = test = score(predict(model, corpus.scored), corpus)
        if model.biases:
            apply_blend(model, fit_blend(model, self.bias_model, corpus.validation))
            test = score(predict(model, corpus.scored), corpus)
        return {"paper": paper, "test": test}

"""DeepCoNN from reviews to scores: one seed's split, with any of the variants on it."""

import dataclasses
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fastrec.data.messages import option
from fastrec.data.reviews import Reviews
from fastrec.data.reviews.corpus import Corpus
from fastrec.data.reviews.vectors import random_vectors, read_vectors, train_vectors
from fastrec.models import DeepCoNN
from fastrec.train import ratings
from fastrec.train.loop import Trainer, Watcher, predict
from fastrec.train.room import built_if_it_fits
from fastrec.train.settings import DeepConnSettings


class Experiment:
    """A split, its baselines, and word vectors: by word2vec, or from the file `vectors`. If that is
    a table, words past its end get random ones. `parts` are further arguments of `Corpus`."""

    def __init__(
        self,
        reviews: Reviews,
        settings: DeepConnSettings | None = None,
        *,
        seed: int = 0,
        test: Reviews | None = None,
        vectors: Path | Tensor | None = None,
        device: str | torch.device = "cpu",
        **parts: Any,
    ) -> None:
        self.settings, self.seed, self.device = settings or DeepConnSettings(), seed, device
        self.corpus = corpus = Corpus(reviews, self.settings.length, seed, test, **parts)
        self.matched = len(corpus.vocabulary) - 1  # words that have a vector
        if isinstance(vectors, Tensor):
            drawn = random_vectors(len(corpus.vocabulary), vectors.shape[1], seed)
            self.vectors = torch.cat([vectors, torch.from_numpy(drawn[len(vectors) :]).float()])
        elif vectors:
            self.vectors, self.matched = read_vectors(Path(vectors), corpus.vocabulary, seed)
        else:
            self.vectors = train_vectors(
                corpus.sentences, corpus.vocabulary, self.settings.dim, seed
            )
        self.bias_model = ratings.BiasModel(corpus)

    def baselines(self) -> dict[str, dict]:
        """Test scores of the global `mean`, and of the bias model, `baseline`."""
        return {
            "mean": ratings.scores(torch.tensor(self.bias_model.mean), self.corpus),
            "baseline": ratings.scores(self.bias_model.predict(self.corpus.scored), self.corpus),
        }

    def run(
        self, watcher: Watcher | None = None, **changes: Any
    ) -> tuple[DeepCoNN, dict[str, dict]]:
        """The model, and test scores: `paper` before any biases are added, and `test` as it is."""
        model, trainer = self.begin(**changes)
        trainer.fit(self.corpus.train, self.corpus.validation, watcher)
        return model, self.finish(model)

    def begin(self, **changes: Any) -> tuple[DeepCoNN, Trainer]:
        settings = dataclasses.replace(self.settings, **changes)
        torch.manual_seed(self.seed)
        model = built_if_it_fits(
            lambda: ratings.build_deepconn(self.corpus, self.vectors, settings),
            torch.device(self.device),
            f"lower {', '.join(map(option, ['filters', 'window', 'latent']))} or {option('dim')}",
            optimizer_states=1,  # RMSprop's
        )
        return model, ratings.trainer_of(model, settings, self.seed)

    def finish(self, model: DeepCoNN) -> dict[str, dict]:
        corpus = self.corpus
        paper = test = ratings.scores(predict(model, corpus.scored), corpus)
        if model.biases:
            ratings.apply_blend(model, ratings.fit_blend(model, self.bias_model, corpus.validation))
            test = ratings.scores(predict(model, corpus.scored), corpus)
        return {"paper": paper, "test": test}

"""DeepCoNN from reviews to scores: one seed's split, with any of the variants on it."""

import dataclasses
from pathlib import Path

import torch

from fastrec.data.corpus import Corpus
from fastrec.data.reviews import Reviews
from fastrec.data.vectors import read_vectors, train_vectors
from fastrec.models import DeepCoNN
from fastrec.train import ratings
from fastrec.train.loop import Watcher, predict
from fastrec.train.settings import DeepConnSettings


class Experiment:
    """A split, its baselines, and word vectors from the file `vectors` or by word2vec."""

    def __init__(
        self,
        reviews: Reviews,
        settings: DeepConnSettings | None = None,
        *,
        seed: int = 0,
        test: Reviews | None = None,
        vectors: Path | None = None,
        device: str = "cpu",
    ) -> None:
        self.settings, self.seed, self.device = settings or DeepConnSettings(), seed, device
        self.corpus = corpus = Corpus(reviews, self.settings.length, seed, test)
        self.matched = len(corpus.vocabulary) - 1  # words that have a vector
        if vectors:
            self.vectors, self.matched = read_vectors(vectors, corpus.vocabulary, seed)
        else:
            self.vectors = train_vectors(
                corpus.sentences, corpus.vocabulary, self.settings.dim, seed
            )
        self.bias_model = ratings.BiasModel(corpus)

    def baselines(self) -> dict[str, dict]:
        """Test scores of the global `mean`, and of the bias model, `baseline`."""
        return {
            "mean": ratings.scores(torch.tensor(self.bias_model.mean), self.corpus),
            "baseline": ratings.scores(self.bias_model.predict(self.corpus.test), self.corpus),
        }

    def run(
        self, watcher: Watcher | None = None, **changes: object
    ) -> tuple[DeepCoNN, dict[str, dict]]:
        """The model, and test scores: `paper` before any biases are added, and `test` as it is."""
        settings, corpus = dataclasses.replace(self.settings, **changes), self.corpus  # type: ignore[arg-type]
        torch.manual_seed(self.seed)
        model = ratings.build_deepconn(corpus, self.vectors, settings).to(self.device)
        ratings.train_deepconn(model, corpus, settings, watcher or Watcher())
        paper = test = ratings.scores(predict(model, corpus.test), corpus)
        if settings.biases:
            ratings.add_biases(model, self.bias_model, corpus)
            test = ratings.scores(predict(model, corpus.test), corpus)
        return model, {"paper": paper, "test": test}

"""DeepCoNN on reviews, beside the global mean and a model of user and item biases."""

import itertools

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from fastrec.data.corpus import Corpus
from fastrec.data.rows import Rows
from fastrec.models import DeepCoNN
from fastrec.train.loop import Schedule, Watcher, fit, predict
from fastrec.train.settings import DeepConnSettings

PENALTIES = (0.3, 1, 3, 10, 30, 100)
USUAL_SHARE, SHARE_SPREAD = 0.25, 0.1  # the prior for the text's share of a blend
COUNT_GROUPS = {"0": 0, "1-2": 2, "3-5": 5, "6-10": 10, "11+": np.inf}  # by their upper ends


class BiasModel:
    """mean + user bias + item bias, by ridge regression with penalties set by validation."""

    def __init__(self, corpus: Corpus) -> None:
        self.mean = corpus.train.targets.mean().item()
        fits = {
            pair: self._fit(corpus.train, pair) for pair in itertools.product(PENALTIES, repeat=2)
        }

        def held_out(pair: tuple[float, ...]) -> float:
            self.biases = fits[pair]
            return mse_loss(self.predict(corpus.validation), corpus.validation.targets).item()

        self.penalties = min(fits, key=held_out)
        self.biases = fits[self.penalties]

    def _fit(self, rows: Rows, penalties: tuple[float, ...]) -> list[np.ndarray]:
        ids, rest = [x.numpy() for x in rows.inputs[:2]], rows.targets.numpy() - self.mean
        biases = [np.zeros(x.max() + 1) for x in ids]
        for side in (0, 1) * 15:
            left = rest - biases[1 - side][ids[1 - side]]
            biases[side] = np.bincount(ids[side], left) / (np.bincount(ids[side]) + penalties[side])
        return biases

    def predict(self, rows: Rows) -> Tensor:
        user, item = (
            biases[ids.numpy()] for biases, ids in zip(self.biases, rows.inputs, strict=False)
        )
        return torch.from_numpy(self.mean + user + item).float()


def build_deepconn(corpus: Corpus, vectors: Tensor, settings: DeepConnSettings) -> DeepCoNN:
    """A model that starts from the mean rating."""
    model = DeepCoNN(
        vectors,
        filters=settings.filters,
        window=settings.window,
        latent=settings.latent,
        dropout=settings.dropout,
        train_vectors=settings.train_vectors,
        variant=settings.variant,
        idf=corpus.idf() if settings.variant == "tfidf" else None,
        biases=settings.biases,
        users=len(corpus.users) + 1,
        items=len(corpus.items) + 1,
    )
    torch.nn.init.constant_(model.offset, corpus.train.targets.mean().item())
    return model


def train_deepconn(
    model: DeepCoNN, corpus: Corpus, settings: DeepConnSettings, watcher: Watcher
) -> None:
    """RMSprop on the mean squared error, with early stopping."""
    model.biases.requires_grad_(False)  # they are fitted apart; see `add_biases`
    trained = [p for p in model.parameters() if p.requires_grad]
    optimizer = torch.optim.RMSprop(trained, settings.learning_rate, alpha=0.9, foreach=True)
    schedule = Schedule(settings.batch_size, settings.epochs, averaging=0.98)
    fit(model, optimizer, mse_loss, corpus.train, corpus.validation, schedule, watcher)


def add_biases(model: DeepCoNN, baseline: BiasModel, corpus: Corpus) -> None:
    """Blends the model with the bias model, in a proportion fitted on the validation rows.

    Trained together, the towers would learn the biases' errors on the training rows by heart.
    """
    rows = corpus.validation
    base = baseline.predict(rows)
    step = predict(model, rows) - base
    left = rows.targets - base
    prior = left.square().mean() / SHARE_SPREAD**2 + 1e-12  # a small validation set says little
    share = ((step @ left + prior * USUAL_SHARE) / (step @ step + prior)).clamp(0, 1).item()
    model.blend(share, baseline.mean, *map(torch.from_numpy, baseline.biases))


def scores(predictions: Tensor, corpus: Corpus) -> dict:
    """Test MSE, overall and by how many training reviews the user, and the item, has."""
    errors = (predictions - corpus.test.targets).square().numpy()
    found: dict = {"mse": float(errors.mean())}
    sides = {"user": corpus.user_documents, "item": corpus.item_documents}
    for (side, documents), ids in zip(sides.items(), corpus.test.inputs, strict=False):
        groups = np.searchsorted(list(COUNT_GROUPS.values()), documents.counts[ids.numpy()])
        found[f"by_{side}_reviews"] = {
            name: {"rows": len(own), "mse": float(own.mean())}
            for index, name in enumerate(COUNT_GROUPS)
            if len(own := errors[groups == index])
        }
    return found

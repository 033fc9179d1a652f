"""DeepCoNN on reviews, beside the global mean and a model of user and item biases."""

import itertools
import statistics

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from fastrec import optim
from fastrec.data.reviews.corpus import Corpus, Library
from fastrec.data.rows import Rows
from fastrec.models import DeepCoNN
from fastrec.train.average import Average
from fastrec.train.loop import Trainer, predict
from fastrec.train.objective import Objective
from fastrec.train.settings import DeepConnSettings

OBJECTIVE = Objective("ratings")
PENALTIES, USUAL_PENALTY = (0.3, 1, 3, 10, 30, 100), 10
USUAL_SHARE, SHARE_SPREAD = 0.25, 0.1  # the prior for the text's share of a blend
COUNT_GROUPS = {"0": 0, "1-2": 2, "3-5": 5, "6-10": 10, "11+": np.inf}  # by their upper ends


class BiasModel:
    """mean + user bias + item bias, by ridge regression with penalties set by validation."""

    def __init__(self, corpus: Corpus) -> None:
        self.mean = corpus.rated.targets.mean().item()
        self._sizes = len(corpus.users) + 1, len(corpus.items) + 1
        pairs = itertools.product(PENALTIES if corpus.validation else [USUAL_PENALTY], repeat=2)
        fits = {pair: self._fit(corpus.rated, pair) for pair in pairs}

        def held_out(pair: tuple[float, ...]) -> float:
            self.biases = fits[pair]
            return mse_loss(self.predict(corpus.validation), corpus.validation.targets).item()

        self.penalties = min(fits, key=held_out)
        self.biases = fits[self.penalties]

    def _fit(self, rows: Rows, penalties: tuple[float, ...]) -> list[np.ndarray]:
        ids, rest = [x.numpy() for x in rows.inputs[:2]], rows.targets.numpy() - self.mean
        biases = [np.zeros(size) for size in self._sizes]
        for side in (0, 1) * 15:
            left = rest - biases[1 - side][ids[1 - side]]
            sums, counts = (np.bincount(ids[side], x, self._sizes[side]) for x in (left, None))
            biases[side] = sums / (counts + penalties[side])
        return biases

    def predict(self, rows: Rows) -> Tensor:
        user, item = (
            biases[ids.numpy()] for biases, ids in zip(self.biases, rows.inputs, strict=False)
        )
        return torch.from_numpy(self.mean + user + item).float()


def build_deepconn(corpus: Library, vectors: Tensor, settings: DeepConnSettings) -> DeepCoNN:
    """A model that starts from the mean rating."""
    model = DeepCoNN(
        vectors,
        filters=settings.filters,
        window=settings.window,
        latent=settings.latent,
        dropout=settings.dropout,
        train_vectors=settings.train_vectors,
        sparse=True,
        variant=settings.variant,
        idf=corpus.idf() if settings.variant == "tfidf" else None,
        biases=settings.biases,
        users=len(corpus.users) + 1,
        items=len(corpus.items) + 1,
        device=torch.get_default_device(),
    )
    torch.nn.init.constant_(model.offset, corpus.mean())
    return model


def trainer_of(model: DeepCoNN, settings: DeepConnSettings, seed: int = 0) -> Trainer:
    """RMSprop on the mean squared error."""
    model.biases.requires_grad_(False)  # they are fitted apart; see `fit_blend`
    trained = [p for p in model.parameters() if p.requires_grad]
    optimizer = optim.RMSprop(trained, settings.learning_rate, alpha=0.9, foreach=True)
    average = Average(model, 0.9, 16) if settings.train_vectors else Average(model, 0.98)
    return Trainer(model, optimizer, OBJECTIVE, settings, average, seed)


def fit_blend(model: DeepCoNN, baseline: BiasModel, rows: Rows) -> dict[str, Tensor]:
    """The bias model, and the text's share of a blend with it, fitted on validation rows.

    Trained together, the towers would learn the biases' errors on the training rows by heart.
    """
    base = baseline.predict(rows)
    step = predict(model, rows) - base
    left = rows.targets - base
    # A small validation set says little.
    prior = left.square().mean().nan_to_num() / SHARE_SPREAD**2 + 1e-12
    share = ((step @ left + prior * USUAL_SHARE) / (step @ step + prior)).clamp(0, 1)
    users, items = map(torch.from_numpy, baseline.biases)
    mean = torch.tensor(baseline.mean, dtype=torch.float64)
    return {"share": share, "mean": mean, "users": users, "items": items}


def apply_blend(model: DeepCoNN, blend: dict[str, Tensor]) -> None:
    model.blend(blend["share"].item(), blend["mean"].item(), blend["users"], blend["items"])


def scores(predictions: Tensor, corpus: Corpus) -> dict:
    """Test MSE, overall and by how many training reviews the user, and the item, has."""
    errors = (predictions - corpus.scored.targets).square().numpy()
    found: dict = {"mse": float(errors.mean())}
    sides = {"user": corpus.user_documents, "item": corpus.item_documents}
    for (side, documents), ids in zip(sides.items(), corpus.scored.inputs, strict=False):
        groups = np.searchsorted(list(COUNT_GROUPS.values()), documents.counts[ids.numpy()])
        found[f"by_{side}_reviews"] = {
            name: {"rows": len(own), "mse": float(own.mean())}
            for index, name in enumerate(COUNT_GROUPS)
            if len(own := errors[groups == index])
        }
    return found


def pooled(scores: list[dict]) -> dict:
    """The scores of several splits as one."""
    found: dict = {"mse": statistics.mean(score["mse"] for score in scores)}
    for side in ("by_user_reviews", "by_item_reviews"):
        found[side] = {}
        for name in COUNT_GROUPS:
            groups = [score[side][name] for score in scores if name in score[side]]
            if rows := sum(group["rows"] for group in groups):
                total = sum(group["rows"] * group["mse"] for group in groups)
                found[side][name] = {"rows": rows, "mse": total / rows}
    return found

"""A PNN on a click log, beside logistic regression."""

import numpy as np
import scipy.sparse
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as log_loss

from fastrec.data.clicks import ClickData
from fastrec.data.rows import Rows
from fastrec.models import PNN
from fastrec.train.loop import Schedule, Watcher, fit, predict
from fastrec.train.settings import PnnSettings

Scores = dict[str, float]


def scores(logits: Tensor, rows: Rows) -> Scores:
    return {
        "auc": float(roc_auc_score(rows.targets, logits)),
        "logloss": log_loss(logits.float(), rows.targets).item(),
    }


def build_pnn(data: ClickData, settings: PnnSettings) -> PNN:
    """A model that starts from the log's own click rate."""
    model = PNN(
        data.sizes,
        settings.dim,
        settings.hidden,
        product=settings.product,
        dropout=settings.dropout,
    )
    torch.nn.init.constant_(model.bias, data.train.targets.mean().logit().item())
    return model


def train_clicks(
    model: torch.nn.Module, data: ClickData, settings: PnnSettings, watcher: Watcher
) -> Scores:
    """Trains with Adam and early stopping, and returns the scores on the test rows."""
    optimizer = torch.optim.Adam(model.parameters(), settings.learning_rate, fused=True)
    schedule = Schedule(settings.batch_size, settings.epochs)
    fit(model, optimizer, log_loss, data.train, data.validation, schedule, watcher)
    return scores(predict(model, data.test), data.test)


def linear_baseline(data: ClickData) -> Scores:
    """Logistic regression on the same ids, with the penalty that the validation rows prefer."""
    offsets = np.cumsum([0, *data.sizes])

    def one_hot(rows: Rows) -> scipy.sparse.csr_matrix:
        columns = (rows.inputs[0].numpy() + offsets[:-1]).ravel()
        starts = np.arange(0, len(columns) + 1, len(data.sizes))
        shape = (len(rows), offsets[-1])
        return scipy.sparse.csr_matrix((np.ones(len(columns)), columns, starts), shape)

    def score(model: LogisticRegression, rows: Rows) -> Scores:
        return scores(torch.from_numpy(model.decision_function(one_hot(rows))), rows)

    features = one_hot(data.train)
    models = [
        LogisticRegression(C=c, max_iter=1000).fit(features, data.train.targets.numpy())
        for c in (0.01, 0.03, 0.1, 0.3, 1.0)
    ]
    return score(min(models, key=lambda m: score(m, data.validation)["logloss"]), data.test)

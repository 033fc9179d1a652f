"""Builds DeepCoNN for a set of reviews, and its trainer."""

import torch
from torch import Tensor

from fastrec import optim
from fastrec.data.reviews.library import Library
from fastrec.models import DeepCoNN
from fastrec.train.ema import EMA
from fastrec.train.loop import Trainer
from fastrec.train.objective import SquaredError
from fastrec.train.settings import DeepConnSettings

OPTIMIZER_STATES = 1  # tensors that RMSprop keeps for each weight


def build_model(library: Library, vectors: Tensor, settings: DeepConnSettings) -> DeepCoNN:
    """Builds a model whose predictions start from the mean rating."""
    return DeepCoNN(
        vectors,
        filters=settings.filters,
        window=settings.window,
        latent=settings.latent,
        dropout=settings.dropout,
        train_vectors=settings.train_vectors,
        sparse=True,
        variant=settings.variant,
        idf=library.idf() if settings.variant == "tfidf" else None,
        biases=settings.biases,
        users=len(library.users) + 1,
        items=len(library.items) + 1,
        initial_bias=library.mean(),
        device=torch.get_default_device(),  # "meta" during the memory check
    )


def build_trainer(model: DeepCoNN, settings: DeepConnSettings, seed: int = 0) -> Trainer:
    """Uses RMSprop on the mean squared error. The biases are frozen: `fit_blend` sets them."""
    model.biases.requires_grad_(False)
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = optim.RMSprop(trainable, settings.learning_rate, alpha=0.9, foreach=True)
    if settings.train_vectors:  # too large to average after every step
        ema = EMA(model, decay=0.9, updates_per_epoch=16)
    else:
        ema = EMA(model, decay=0.98)
    return Trainer(model, optimizer, SquaredError(), settings, ema, seed)

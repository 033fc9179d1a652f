"""Each model's default settings."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PnnSettings:
    product: str = "inner"
    dim: int = 16
    hidden: tuple[int, ...] = (128, 128)
    dropout: float = 0.1
    learning_rate: float = 2e-3
    batch_size: int = 256
    epochs: int = 20


@dataclass(frozen=True)
class DeepConnSettings:
    variant: str = "full"
    biases: bool = True  # blend with user and item biases, which the paper lacks
    length: int = 500  # of a document, in tokens
    dim: int = 300  # of word vectors that are trained here
    train_vectors: bool = False
    filters: int = 100
    window: int = 3
    latent: int = 50
    dropout: float = 0.5
    learning_rate: float = 2e-3
    batch_size: int = 128
    epochs: int = 30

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

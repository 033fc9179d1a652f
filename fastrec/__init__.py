"""Fused CPU and GPU layers for feature-interaction recommenders."""

from fastrec import models, nn, ops, optim
from fastrec.backend import backends, use_backend
from fastrec.integrations.accelerate import accelerate

__all__ = ["accelerate", "backends", "models", "nn", "ops", "optim", "use_backend"]

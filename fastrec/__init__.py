"""Fused CPU and GPU layers for feature-interaction recommenders."""

from fastrec import models, nn, ops
from fastrec.backend import backends, use_backend
from fastrec.integrations.accelerate import accelerate

__all__ = ["accelerate", "backends", "models", "nn", "ops", "use_backend"]

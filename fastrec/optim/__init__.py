"""torch's optimizers, for dense and sparse gradients together."""

from fastrec.optim.clipping import clip_grad_norm_, clip_grad_value_
from fastrec.optim.optimizers import SGD, Adagrad, Adam, AdamW, RMSprop

__all__ = ["SGD", "Adagrad", "Adam", "AdamW", "RMSprop", "clip_grad_norm_", "clip_grad_value_"]

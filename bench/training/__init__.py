"""Whole training steps and epochs, against plain PyTorch and other libraries."""

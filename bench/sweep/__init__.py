"""Every operation, layer and model on random shapes, against plain PyTorch."""

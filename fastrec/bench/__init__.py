"""Speed against plain PyTorch: one set of definitions for `fastrec bench` and `make bench`."""

"""Single operations against plain PyTorch: speed-ups, and pytest-benchmark cases."""

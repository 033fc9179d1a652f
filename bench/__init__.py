"""The benchmarks behind docs/results. Run each from the clone's root, as `python -m bench.…`."""

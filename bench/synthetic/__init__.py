"""Synthetic data of Criteo's shape for the benchmarks."""

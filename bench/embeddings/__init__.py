"""Embedding tables: look-up and sparse update, and the cost of a larger table."""

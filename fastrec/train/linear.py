"""Holds a name that tests/data still patches."""

STEPS = 100

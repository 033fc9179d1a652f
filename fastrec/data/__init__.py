"""Data for `fastrec train`: readers of real files, and synthetic logs."""


class DataError(ValueError):
    """The data cannot be used. The message says why, for the person who supplied it."""

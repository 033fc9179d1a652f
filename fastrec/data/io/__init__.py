"""Readers. Each turns one format into blocks of text cells."""

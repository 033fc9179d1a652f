"""Review data for DeepCoNN: reading, tokenising, and building each user's and item's document."""

from fastrec.data.reviews.reader import Reviews, read_reviews

__all__ = ["Reviews", "read_reviews"]

"""Stage 3, vocabulary: gives an id to each value that is frequent in the training rows.

`fit` builds a new model's vocabularies or extends a saved model's. For each field it runs `counts`,
which counts the values and assigns the ids. For libFM's weighted ids it also fits their scales.
"""

from fastrec.data.tabular.vocabulary.fit import build_vocabularies, extend_vocabularies, unseen_ids

__all__ = ["build_vocabularies", "extend_vocabularies", "unseen_ids"]

"""Scores and top items from a trained DeepCoNN, with every user and item encoded once."""

import threading
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from fastrec.data.reviews.corpus import Library
from fastrec.data.reviews.documents import Documents
from fastrec.data.reviews.words import tokenize
from fastrec.models import DeepCoNN
from fastrec.train.scoring import in_eval_mode

ENCODING_BATCH = 4096  # documents at a time; the more, the fewer times each word is projected
_ADDING = threading.Lock()  # one for all recommenders, so that they can be pickled


class Recommender:
    """Users and items as vectors whose inner product is the rating.

    Each is encoded from all its training reviews. A name that is not known stands for someone, or
    something, with none. Scores of pairs that were trained on have therefore seen their own review.
    """

    def __init__(self, model: DeepCoNN, corpus: Library) -> None:
        self.model, self.corpus = in_eval_mode(model), corpus
        self.users, self.items = dict(corpus.users), dict(corpus.items)
        self._item_names = list(self.items)
        self.user_vectors = self._encode_all(self.model.encode_users, corpus.user_documents)
        self.item_vectors = self._encode_all(self.model.encode_items, corpus.item_documents)

    @torch.no_grad()
    def _encode(self, encode: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        return encode(*(x.to(self.model.offset.device) for x in inputs))

    def _encode_all(self, encode: Callable[..., Tensor], documents: Documents) -> Tensor:
        batches = torch.arange(len(documents.counts)).split(ENCODING_BATCH)
        return torch.cat([self._encode(encode, *documents.assemble(x.numpy()), x) for x in batches])

    def _encode_texts(self, encode: Callable[..., Tensor], texts: Sequence[str]) -> Tensor:
        documents = [
            self.corpus.vocabulary.encode(tokenize(x))[: self.corpus.length] for x in texts
        ]
        lengths = torch.tensor([len(document) for document in documents], dtype=torch.int64)
        tokens = np.zeros((len(texts), self.corpus.length), dtype=np.int32)
        for row, document in zip(tokens, documents, strict=True):
            row[: len(document)] = document
        return self._encode(encode, torch.from_numpy(tokens), lengths)

    def add_users(self, texts: dict[str, str]) -> None:
        """Makes new users known by their text alone: a name for each, and what they wrote."""
        with _ADDING:
            ids = self._new_ids(self.users, texts, "user")
            vectors = self._encode_texts(self.model.encode_users, list(texts.values()))
            self.user_vectors = torch.cat([self.user_vectors, vectors])
            self.users |= ids  # last, so that other threads never find a name without its vector

    def add_items(self, texts: dict[str, str]) -> None:
        """Makes new items known by their text alone: a name for each, and its reviews."""
        with _ADDING:
            ids = self._new_ids(self.items, texts, "item")
            vectors = self._encode_texts(self.model.encode_items, list(texts.values()))
            self._item_names += texts
            self.item_vectors = torch.cat([self.item_vectors, vectors])
            self.items |= ids

    def _new_ids(self, ids: dict[str, int], texts: dict[str, str], side: str) -> dict[str, int]:
        new: dict[str, int] = {}
        for name, (given, text) in zip(self._spelled(ids, list(texts)), texts.items(), strict=True):
            if name in ids or name in new:
                raise ValueError(f"the {side} {given!r} is known already")
            if not isinstance(text, str):
                raise TypeError(
                    f"the text of the {side} {given!r} is a {type(text).__name__}; expected str"
                )
            new[name] = len(ids) + len(new) + 1
        return new

    def _spelled(self, ids: dict[str, int], names: Sequence[str]) -> Sequence[str]:
        """The names as a file's reader would spell them."""
        if all(name in ids for name in names):
            return names
        from fastrec.data.reviews.names import canonical_names  # which needs Arrow

        spelled = canonical_names(names, self.corpus.spelling)
        return [name if name in ids else other for name, other in zip(names, spelled, strict=True)]

    def user_name(self, user: str) -> str:
        """The spelling by which this user is, or would be, known."""
        return self._spelled(self.users, [user])[0]

    def score(self, users: Sequence[str], items: Sequence[str]) -> Tensor:
        """The rating of each user for the item at the same place."""
        if isinstance(users, str) or isinstance(items, str) or len(users) != len(items):
            raise ValueError("score: expected two lists of names, of one length")
        user_ids = [self.users.get(name, 0) for name in self._spelled(self.users, list(users))]
        item_ids = [self.items.get(name, 0) for name in self._spelled(self.items, list(items))]
        return (self.user_vectors[user_ids] * self.item_vectors[item_ids]).sum(1)

    def top_items(
        self, user: str, k: int = 10, *, reviewed: bool = False
    ) -> list[tuple[str, float]]:
        """The k best items and their ratings, without those the user has `reviewed`."""
        user = self.user_name(user)
        id_, documents = self.users.get(user, 0), self.corpus.user_documents
        ratings = self.item_vectors[1:] @ self.user_vectors[id_]
        if not reviewed and id_ < len(documents.counts):
            ratings[documents.others_of(id_) - 1] = -torch.inf
            held = (name for name in self.corpus.held.get(user, ()) if name in self.items)
            ratings[[self.items[name] - 1 for name in held]] = -torch.inf
        best = ratings.topk(min(k, len(ratings)))
        pairs = zip(best.indices.tolist(), best.values.tolist(), strict=True)
        return [(self._item_names[index], value) for index, value in pairs if value > -torch.inf]

"""Scores and top items from a trained DeepCoNN, with every user and item encoded once."""

import threading
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from fastrec.data.reviews.documents import Documents
from fastrec.data.reviews.library import Library
from fastrec.data.reviews.words import tokenize
from fastrec.data.utils.transfer import to_device
from fastrec.models import DeepCoNN
from fastrec.ops import raise_deferred_errors
from fastrec.train.inference import eval_view

ENCODING_BATCH = 4096  # documents at a time; the more, the fewer times each word is projected
_ADD_LOCK = threading.Lock()  # one for all recommenders, so that they can be pickled


class Recommender:
    """Holds users and items as vectors whose inner product is the rating.

    Each is encoded from all its training reviews, so the score of a pair that was trained on has
    seen that pair's own review. An unknown name is scored as a user or item without reviews.
    """

    def __init__(self, model: DeepCoNN, corpus: Library) -> None:
        self.model, self.corpus = eval_view(model), corpus
        self.users, self.items = dict(corpus.users), dict(corpus.items)
        self._item_names = list(self.items)
        self.user_vectors = self._encode_all(self.model.encode_users, corpus.user_documents)
        self.item_vectors = self._encode_all(self.model.encode_items, corpus.item_documents)

    @torch.no_grad()
    def _encode(self, encode: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        return encode(*to_device(inputs, self.model.offset.device))

    def _encode_all(self, encode: Callable[..., Tensor], documents: Documents) -> Tensor:
        vectors = []
        for ids in torch.arange(len(documents.counts)).split(ENCODING_BATCH):
            tokens, lengths = documents.assemble(ids.numpy())
            vectors.append(self._encode(encode, tokens, lengths, ids))
        raise_deferred_errors()
        return torch.cat(vectors)

    def _encode_texts(self, encode: Callable[..., Tensor], texts: Sequence[str]) -> Tensor:
        documents = [
            self.corpus.vocabulary.encode(tokenize(x))[: self.corpus.length] for x in texts
        ]
        lengths = torch.tensor([len(document) for document in documents], dtype=torch.int64)
        tokens = np.zeros((len(texts), self.corpus.length), dtype=np.int32)
        for row, document in zip(tokens, documents, strict=True):
            row[: len(document)] = document
        vectors = self._encode(encode, torch.from_numpy(tokens), lengths)
        raise_deferred_errors()
        return vectors

    def add_users(self, texts: dict[str, str]) -> None:
        """Adds users by their text alone. `texts` maps each name to what that user wrote."""
        with _ADD_LOCK:
            ids = self._new_ids(self.users, texts, "user")
            vectors = self._encode_texts(self.model.encode_users, list(texts.values()))
            self.user_vectors = torch.cat([self.user_vectors, vectors])
            self.users |= ids  # last, so that other threads never find a name without its vector

    def add_items(self, texts: dict[str, str]) -> None:
        """Adds items by their text alone. `texts` maps each name to that item's reviews."""
        with _ADD_LOCK:
            ids = self._new_ids(self.items, texts, "item")
            vectors = self._encode_texts(self.model.encode_items, list(texts.values()))
            self._item_names += texts
            self.item_vectors = torch.cat([self.item_vectors, vectors])
            self.items |= ids

    def _new_ids(self, ids: dict[str, int], texts: dict[str, str], side: str) -> dict[str, int]:
        new: dict[str, int] = {}
        names = self._canonical(ids, list(texts))
        for name, (given, text) in zip(names, texts.items(), strict=True):
            if name in ids or name in new:
                raise ValueError(f"the {side} {given!r} is known already")
            if not isinstance(text, str):
                raise TypeError(
                    f"the text of the {side} {given!r} is a {type(text).__name__}; expected str"
                )
            new[name] = len(ids) + len(new) + 1
        return new

    def _canonical(self, ids: dict[str, int], names: Sequence[str]) -> Sequence[str]:
        """Normalises the names that are not in `ids`, as a file's reader would."""
        if all(name in ids for name in names):
            return names
        from fastrec.data.reviews.names import canonical_names  # needs Arrow

        canonical = canonical_names(names, self.corpus.spelling)
        return [name if name in ids else new for name, new in zip(names, canonical, strict=True)]

    def user_name(self, user: str) -> str:
        """Returns the normalised name by which this user is, or would be, known."""
        return self._canonical(self.users, [user])[0]

    def score(self, users: Sequence[str], items: Sequence[str]) -> Tensor:
        """Returns the rating of `users[i]` for `items[i]`, for each i."""
        if isinstance(users, str) or isinstance(items, str) or len(users) != len(items):
            raise ValueError("score: expected two lists of names, of one length")
        user_ids = [self.users.get(name, 0) for name in self._canonical(self.users, list(users))]
        item_ids = [self.items.get(name, 0) for name in self._canonical(self.items, list(items))]
        return (self.user_vectors[user_ids] * self.item_vectors[item_ids]).sum(1)

    def top_items(
        self, user: str, k: int = 10, *, reviewed: bool = False
    ) -> list[tuple[str, float]]:
        """Returns the k best items and their ratings; with `reviewed`, even those reviewed."""
        user = self.user_name(user)
        user_id, documents = self.users.get(user, 0), self.corpus.user_documents
        # Id 0 is the unknown item, so the item with id i is at i - 1.
        ratings = self.item_vectors[1:] @ self.user_vectors[user_id]
        if not reviewed and user_id < len(documents.counts):
            ratings[documents.others_of(user_id) - 1] = -torch.inf
            held_out = (
                name for name in self.corpus.held_out_items.get(user, ()) if name in self.items
            )
            ratings[[self.items[name] - 1 for name in held_out]] = -torch.inf
        best = ratings.topk(min(k, len(ratings)))
        pairs = zip(best.indices.tolist(), best.values.tolist(), strict=True)
        return [(self._item_names[index], value) for index, value in pairs if value > -torch.inf]

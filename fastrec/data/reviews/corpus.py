"""The driver: it takes reviews through the stages, and lets no held-out one leak into training."""

from fastrec.data import DataError
from fastrec.data.options import SplitOptions
from fastrec.data.reviews.library import Library, RatingRows
from fastrec.data.reviews.records import Review, Reviews
from fastrec.data.reviews.split import ReviewSplits, split_reviews
from fastrec.data.reviews.words import Vocabulary


class Corpus(Library):
    """The library of the training reviews, with the rows of each split.

    Reviews that update a `known` library join it, their validation reviews too. They go ahead of
    the old ones, so that a document which is already full still takes them in.
    """

    def __init__(
        self,
        reviews: Reviews,
        length: int,
        seed: int,
        test: Reviews | None = None,
        *,
        validation: Reviews | None = None,
        split: SplitOptions | None = None,
        known: Library | None = None,
    ) -> None:
        # 1. Read: the caller has done that, with `read_reviews`.
        self.description = reviews.description

        # 2. Split.
        splits = split_reviews(
            reviews, validation, test, split or SplitOptions(), seed, known is not None
        )
        self.duplicate_count = splits.duplicate_count
        kept = _library_reviews(splits, known)

        # 3. Vocabulary.
        vocabulary = _build_vocabulary(kept, known, reviews.description)

        # 4. Tokenise.
        super().__init__(
            kept,
            length,
            vocabulary,
            users=known.users if known else (),
            items=known.items if known else (),
            held_out_items=_held_out_items(splits, known),
            spelling=reviews.spelling,
        )

        # 5. Documents: these rows assemble them for each batch.
        self.train = self.rows(splits.train)
        self.validation = self.rows(splits.validation)
        self.test = self.rows(splits.test)
        held_out = {*splits.validation, *splits.test}
        # All rows whose ratings may be fitted: the training rows, and a known library's.
        self.rated = self.rows([review for review in kept if review not in held_out])

    @property
    def scored(self) -> RatingRows:
        """The rows to report scores on: the test rows, or else the validation or training rows."""
        return self.test or self.validation or self.train


def _library_reviews(splits: ReviewSplits, known: Library | None) -> list[Review]:
    if known is None:
        return splits.train
    return list(dict.fromkeys(splits.train + splits.drawn_validation + known.reviews))


def _build_vocabulary(reviews: list[Review], known: Library | None, description: str) -> Vocabulary:
    """Numbers the reviews' words. Those of a `known` library keep their ids."""
    vocabulary = Vocabulary.from_texts(review.words for review in reviews)
    if known:
        vocabulary = Vocabulary(list(known.vocabulary.ids | vocabulary.ids))
    if not vocabulary.ids:
        raise DataError(f"{description}: no word comes twice in the training reviews")
    return vocabulary


def _held_out_items(splits: ReviewSplits, known: Library | None) -> dict[str, list[str]]:
    """Returns, by user, the items of the held-out reviews, which are not to be recommended."""
    held = {user: list(items) for user, items in known.held_out_items.items()} if known else {}
    for review in splits.drawn_validation + splits.drawn_test:
        held.setdefault(review.user, []).append(review.item)
    return held

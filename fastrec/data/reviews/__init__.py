"""Turns reviews into the documents that DeepCoNN reads. Start at `corpus.Corpus`, the driver.

1. Read: `reader` loads a file or frame into `records.Reviews`. For that, `roles` finds the user,
   item, rating and text columns, and `names` normalises the names of users and items.
2. Split: `split` removes duplicates, and assigns the reviews to training, validation and the test.
3. Vocabulary: `words` numbers the words of the training reviews.
4. Tokenise: `library` turns those reviews into token ids. It is the part that a model saves.
5. Documents: `documents` concatenates a user's or an item's reviews, for each batch.

`vectors` gives the vocabulary its initial word vectors.
"""

from fastrec.data.reviews.reader import read_reviews
from fastrec.data.reviews.records import Reviews

__all__ = ["Reviews", "read_reviews"]

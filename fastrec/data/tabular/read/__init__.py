"""Stage 1, read: from the user's data to a parsed dataset with targets and splits.

1. `datasets` tells `fastrec.data.io` which columns to read.
2. `labels` finds the label column, and infers whether it holds clicks or ratings.
3. `split` parses the targets and weights, assigns the rows to training, validation and the test,
   and down-samples the negative training rows.
"""

from fastrec.data.tabular.read.datasets import read_datasets, read_for_scoring
from fastrec.data.tabular.read.split import label_and_split

__all__ = ["label_and_split", "read_datasets", "read_for_scoring"]

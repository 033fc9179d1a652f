"""`compare`, which trains several models over several seeds on one encoding of the data.

api       drives a comparison, through the same `train_each` as `train`
lineup    which models are compared, and which options each one gets
summary   the report: each model's runs, with their mean and standard deviation
curves    the chart of learning curves
"""

from fastrec.train.comparison.api import Comparison, compare

__all__ = ["Comparison", "compare"]

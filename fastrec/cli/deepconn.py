"""`fastrec train deepconn`"""

import statistics
from pathlib import Path
from typing import Any, Literal

from fastrec.cli.common import print_table
from fastrec.cli.train import Option
from fastrec.train.ratings import pooled

SUMMARY = "Predict ratings from review text with DeepCoNN. DATA is Amazon's, Yelp's or any table."
Variant = Literal["full", "user", "item", "tfidf", "random", "dp", "all"]
_COLUMN = "The column's name, if it is not a usual one."
OPTIONS = {
    "Data": {
        "user": Option(str, _COLUMN),
        "item": Option(str, "Likewise."),
        "rating": Option(str, "Likewise.", ("--rating", "--label")),
        "text": Option(str, "Likewise."),
        "vectors": Option(Path, "A word2vec or GloVe file, instead of training word2vec."),
        "seeds": Option(int, "Splits to average over, from --seed on."),
    },
    "Model": {
        "variant": Option(Variant, "One of the paper's, or all."),
        "biases": Option(bool, "Blend with user and item biases, which the paper lacks."),
        "length": Option(int, "Tokens in a document."),
        "dim": Option(int, "Size of word2vec's vectors."),
        "train_vectors": Option(bool, "Let word vectors learn."),
        "filters": Option(int, "Of the convolution."),
        "window": Option(int, "Words in a filter."),
        "latent": Option(int, "Outputs of each tower."),
    },
}
BASELINES = {"mean": "global mean", "baseline": "user and item biases"}
TITLES = {
    "full": "",
    "user": "-User",
    "item": "-Item",
    "tfidf": "-TFIDF",
    "random": "-Random",
    "dp": "-DP",
}


def show(report: dict[str, Any]) -> None:
    splits, biases = report["splits"], report["settings"]["biases"]
    models = {title: [split[key] for split in splits] for key, title in BASELINES.items()}
    for index, name in enumerate(splits[0]["variants"]):
        keys = {"paper": "", "test": " + biases"} if biases and index == 0 else {"paper": ""}
        for key, suffix in keys.items():
            models[f"DeepCoNN{TITLES[name]}{suffix}"] = [s["variants"][name][key] for s in splits]
    rows = []
    for title, scores in models.items():
        errors = [score["mse"] for score in scores]
        spread = f" ± {statistics.stdev(errors):.4f}" if len(errors) > 1 else ""
        rows.append([title, f"{statistics.mean(errors):.4f}{spread}"])
    print_table([f"on the {report['scored']} rows", "MSE"], rows)
    for side in ("user", "item"):
        groups = {title: pooled(scores)[f"by_{side}_reviews"] for title, scores in models.items()}
        first = next(iter(groups.values()))
        rows = [
            [title, *(f"{g['mse']:.3f}" for g in own.values())] for title, own in groups.items()
        ]
        counts = ["(rows)", *(f"{group['rows']:,}" for group in first.values())]
        print_table([f"MSE by the {side}'s reviews", *first], [*rows, counts])

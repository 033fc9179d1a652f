"""`fastrec train deepconn`"""

import dataclasses
import json
import statistics
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from fastrec import backend
from fastrec.cli.common import (
    BatchSize,
    Device,
    Dropout,
    Epochs,
    Json,
    LearningRate,
    Seed,
    console,
    explained,
    print_table,
)
from fastrec.cli.progress import progress
from fastrec.data import DataError
from fastrec.models import DeepCoNN
from fastrec.train.loop import Diverged
from fastrec.train.settings import DeepConnSettings as Settings

Column = Annotated[str | None, typer.Option(help="The column's name, if it is not a usual one.")]
Variant = Literal["full", "user", "item", "tfidf", "random", "dp", "all"]
BASELINES = {"mean": "global mean", "baseline": "user and item biases"}
TITLES = {
    "full": "",
    "user": "-User",
    "item": "-Item",
    "tfidf": "-TFIDF",
    "random": "-Random",
    "dp": "-DP",
}


def deepconn(
    data: Annotated[
        Path | None,
        typer.Argument(help="Amazon or Yelp reviews, or a table. Without one, synthetic."),
    ] = None,
    test: Annotated[
        Path | None, typer.Option(help="Reviews to test on, instead of a tenth.")
    ] = None,
    user: Column = None,
    item: Column = None,
    rating: Annotated[str | None, typer.Option("--rating", "--label", help="Likewise.")] = None,
    text: Column = None,
    vectors: Annotated[
        Path | None, typer.Option(help="A word2vec or GloVe file, instead of training word2vec.")
    ] = None,
    variant: Annotated[Variant, typer.Option(help="One of the paper's, or all.")] = "full",
    seeds: Annotated[int, typer.Option(min=1, help="Splits to average over, from --seed on.")] = 1,
    biases: Annotated[
        bool, typer.Option(help="Blend with user and item biases, which the paper lacks.")
    ] = Settings.biases,
    length: Annotated[int, typer.Option(min=1, help="Tokens in a document.")] = Settings.length,
    dim: Annotated[int, typer.Option(min=1, help="Size of word2vec's vectors.")] = Settings.dim,
    train_vectors: Annotated[
        bool, typer.Option(help="Let word vectors learn.")
    ] = Settings.train_vectors,
    filters: Annotated[int, typer.Option(min=1, help="Of the convolution.")] = Settings.filters,
    window: Annotated[int, typer.Option(min=1, help="Words in a filter.")] = Settings.window,
    latent: Annotated[int, typer.Option(min=1, help="Outputs of each tower.")] = Settings.latent,
    dropout: Dropout = Settings.dropout,
    learning_rate: LearningRate = Settings.learning_rate,
    batch_size: BatchSize = Settings.batch_size,
    epochs: Epochs = Settings.epochs,
    seed: Seed = 0,
    device: Device = "cpu",
    as_json: Json = False,
) -> None:
    """Predict ratings from review text with DeepCoNN."""
    from fastrec.data.reviews import read_reviews
    from fastrec.data.synthetic import synthetic_reviews
    from fastrec.train.experiment import Experiment

    if test and not data:
        raise typer.BadParameter("needs DATA to train on", param_hint="--test")
    variants = DeepCoNN.VARIANTS if variant == "all" else (variant,)
    settings = Settings(
        variants[0], biases, length, dim, train_vectors, filters, window, latent,
        dropout, learning_rate, batch_size, epochs,
    )  # fmt: skip
    columns = {"user": user, "item": item, "rating": rating, "text": text}
    splits: list[dict[str, Any]] = []
    with explained(DataError, Diverged):
        reviews = read_reviews(data, columns) if data else synthetic_reviews(seed=seed)
        held_out = read_reviews(test, columns) if test else None
        for number in range(seed, seed + seeds):
            experiment = Experiment(
                reviews, settings, seed=number, test=held_out, vectors=vectors, device=device
            )
            _introduce(experiment)
            found = {}
            for name in variants:
                with progress(f"DeepCoNN{TITLES[name]} MSE") as watcher:
                    found[name] = experiment.run(watcher, variant=name)[1]
            splits.append(
                {"seed": number, **experiment.baselines(), **found[variants[0]], "variants": found}
            )
    if as_json:
        about = {"model": "deepconn", "data": reviews.description, "seed": seed}
        run = {"settings": dataclasses.asdict(settings), "backend": backend.describe()}
        means = {
            key: _pooled([split[key] for split in splits]) for key in ("test", "paper", *BASELINES)
        }
        print(json.dumps(about | run | means | {"splits": splits}))
    else:
        _print_scores(splits, biases)


def _introduce(experiment: Any) -> None:
    corpus = experiment.corpus
    console(stderr=True).print(
        f"{corpus.description}, seed {experiment.seed}: {len(corpus.train):,} reviews to train on, "
        f"{len(corpus.validation):,} to validate on, {len(corpus.test):,} to test on "
        f"({corpus.repeats:,} repeated rows left out); {len(corpus.users):,} users, "
        f"{len(corpus.items):,} items; {len(corpus.vocabulary) - 1:,} words, "
        f"{experiment.matched:,} with a vector"
    )


def _pooled(scores: list[dict[str, Any]]) -> dict[str, Any]:
    """The scores of several splits as one."""
    from fastrec.train.ratings import COUNT_GROUPS

    pooled: dict[str, Any] = {"mse": statistics.mean(score["mse"] for score in scores)}
    for side in ("by_user_reviews", "by_item_reviews"):
        pooled[side] = {}
        for name in COUNT_GROUPS:
            groups = [score[side][name] for score in scores if name in score[side]]
            if rows := sum(group["rows"] for group in groups):
                total = sum(group["rows"] * group["mse"] for group in groups)
                pooled[side][name] = {"rows": rows, "mse": total / rows}
    return pooled


def _print_scores(splits: list[dict[str, Any]], biases: bool) -> None:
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
    print_table(["on the test rows", "MSE"], rows)
    for side in ("user", "item"):
        groups = {title: _pooled(scores)[f"by_{side}_reviews"] for title, scores in models.items()}
        first = next(iter(groups.values()))
        rows = [
            [title, *(f"{g['mse']:.3f}" for g in own.values())] for title, own in groups.items()
        ]
        counts = ["(test rows)", *(f"{group['rows']:,}" for group in first.values())]
        print_table([f"MSE by the {side}'s reviews", *first], [*rows, counts])

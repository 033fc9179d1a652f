"""A whole DeepCoNN epoch, batching included, against plain PyTorch; and top-10 of 100,000 items."""

import os
import statistics
import sys
import timeit
from pathlib import Path

import torch
from torch.nn.functional import conv2d, embedding

from bench.plain_models import in_plain_pytorch
from fastrec.bench import report, timing
from fastrec.data.reviews import read_reviews
from fastrec.data.synthetic import synthetic_reviews
from fastrec.train import ratings
from fastrec.train.experiment import Experiment
from fastrec.train.recommender import Recommender
from fastrec.train.settings import DeepConnSettings


def plain_encoder(tokens, lengths, table, weight, bias):
    """The fastest convolution found, channels last, with the windows past each text masked."""
    vectors = embedding(tokens, table)[:, None].permute(0, 3, 1, 2)
    filters = weight[:, :, None].contiguous(memory_format=torch.channels_last)
    scores = conv2d(vectors, filters, bias)[:, :, 0].mT
    inside = torch.arange(scores.shape[1]) <= (lengths[:, None] - weight.shape[2])
    return scores.where(inside[:, :, None], 0).max(1).values.relu()


def time_epochs(experiment, turns):
    corpus, settings = experiment.corpus, experiment.settings
    ours = ratings.build_deepconn(corpus, experiment.vectors, settings)
    models = {
        "fastrec": ours,
        "plain": in_plain_pytorch(ours, plain_encoder),
        "plain, compiled": in_plain_pytorch(ours, torch.compile(plain_encoder)),
    }
    batch = corpus.validation.batch(torch.arange(64))
    long_enough = torch.minimum(*batch[2:4]) >= settings.window
    for model in models.values():
        torch.testing.assert_close(*(m.eval()(*batch)[long_enough] for m in (model, ours)))
    times = {name: [] for name in models}

    def epoch(model, rows=corpus.train):
        ratings.trainer_of(model, settings).fit(rows, corpus.validation)

    epoch(models["plain, compiled"], corpus.validation)
    for _ in range(turns):
        for name, model in models.items():
            times[name].append(timeit.timeit(lambda m=model: epoch(m), number=1))
    medians = {name: statistics.median(seconds) for name, seconds in times.items()}
    for name, seconds in medians.items():
        print(f"epoch, {name}: {seconds:.2f} s, {seconds / medians['fastrec']:.1f}×")
    return ours


def time_top_items(model, corpus):
    recommender = Recommender(model, corpus)
    texts = [" ".join(words[:20]) for words in corpus.sentences]
    extra = range(100_000 - len(corpus.items))
    recommender.add_items({f"new {n}": texts[n % len(texts)] for n in extra})
    user = next(iter(corpus.users))
    seconds = timing.take_turns({"top": lambda: recommender.top_items(user, 10)}, 1)["top"]
    print(f"top 10 of {len(recommender.items):,} items: {seconds * 1e3:.2f} ms")


def main():
    path = Path(os.environ.get("FASTREC_DATA", "")) / "reviews" / "Musical_Instruments_5.json.gz"
    reviews = read_reviews(path) if path.is_file() else synthetic_reviews()
    print(f"{Path(reviews.description).name} on {report.machine('cpu')}")
    experiment = Experiment(reviews, DeepConnSettings(epochs=1, biases=False))
    model = time_epochs(experiment, int(sys.argv[1]) if sys.argv[1:] else 3)
    time_top_items(model, experiment.corpus)


if __name__ == "__main__":
    main()

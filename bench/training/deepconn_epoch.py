"""Times a DeepCoNN epoch, batching included, against plain PyTorch, and then a top-10 query.

It reads Amazon's Musical Instruments if `FASTREC_DATA` has them, and else synthetic reviews.
"""

import statistics
import time
from pathlib import Path

import torch

from bench.results import output
from bench.training.plain_models import plain_deepconn
from fastrec.bench import report, texts, timing
from fastrec.bench.compare import OURS
from fastrec.bench.workloads import text_cnn
from fastrec.data.reviews import read_reviews
from fastrec.data.synthetic import synthetic_reviews
from fastrec.train.deepconn.build import build_model, build_trainer
from fastrec.train.experiment import Experiment
from fastrec.train.recommender import Recommender
from fastrec.train.settings import DeepConnSettings


def plain_encoder(tokens, lengths, table, weight, bias):
    """Runs the fastest convolution found, and masks the windows past the end of each text."""
    scores = text_cnn.window_scores(tokens, table, weight, bias)
    inside = torch.arange(scores.shape[1]) <= (lengths[:, None] - weight.shape[2])
    return scores.where(inside[:, :, None], 0).max(1).values.relu()


def time_epochs(ours, corpus, settings, turns):
    """Returns the median seconds of an epoch for `ours` and for its plain copies."""
    models = {
        OURS: ours,
        "plain": plain_deepconn(ours, plain_encoder),
        "plain, compiled": plain_deepconn(ours, torch.compile(plain_encoder)),
    }
    batch = corpus.validation.batch(torch.arange(64))
    user_lengths, item_lengths = batch[2:4]
    long_enough = torch.minimum(user_lengths, item_lengths) >= settings.window
    for model in models.values():
        torch.testing.assert_close(*(m.eval()(*batch)[long_enough] for m in (model, ours)))

    def epoch_seconds(model, rows):
        start = time.perf_counter()
        build_trainer(model, settings).fit(rows, corpus.validation)
        return time.perf_counter() - start

    epoch_seconds(models["plain, compiled"], corpus.validation)  # compiles it
    times = {name: [] for name in models}
    for _ in range(turns):
        for name, model in models.items():
            times[name].append(epoch_seconds(model, corpus.train))
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def time_top_10(model, corpus, items):
    """Fills the catalogue up to `items` with short texts, and times one user's query."""
    recommender = Recommender(model, corpus)
    reviews = [" ".join(words[:20]) for words in corpus.sentences]
    extra = range(items - len(corpus.items))
    recommender.add_items({f"new {n}": reviews[n % len(reviews)] for n in extra})
    user = next(iter(corpus.users))
    times = timing.take_turns({"query": lambda: recommender.top_items(user, 10)}, 1)
    return {"items": len(recommender.items), "seconds": times["query"]}


def main():
    parser = output.parser(__doc__)
    parser.add_argument("--turns", type=int, default=3, help="epochs of each contender")
    parser.add_argument("--items", type=int, default=100_000, help="to choose the top 10 from")
    options = parser.parse_args()
    path = texts.reviews_path()
    reviews = read_reviews(path) if path else synthetic_reviews()
    experiment = Experiment(reviews, DeepConnSettings(epochs=1, biases=False))
    corpus, settings = experiment.corpus, experiment.settings
    model = build_model(corpus, experiment.vectors, settings)
    times = time_epochs(model, corpus, settings, options.turns)
    run = report.record(
        "deepconn_epoch",
        "cpu",
        reviews=Path(reviews.description).name,
        rows=[
            {"model": name, "seconds": seconds, "speedup": seconds / times[OURS]}
            for name, seconds in times.items()
        ],
        top_10=time_top_10(model, corpus, options.items),
    )
    output.finish(run, options.out)


if __name__ == "__main__":
    main()

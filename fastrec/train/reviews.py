"""DeepCoNN on a user's reviews: training, and the trained model."""

import copy
import dataclasses
import functools
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastrec.data.corpus import Library, RatingRows, tokenised
from fastrec.data.options import ReviewColumns, Split
from fastrec.data.reviews import Reviews, read_reviews
from fastrec.data.synthetic import synthetic_reviews
from fastrec.models import DeepCoNN
from fastrec.train import ratings, state
from fastrec.train.checkpoint import Saved
from fastrec.train.experiment import Experiment
from fastrec.train.loop import Tensors, Trainer, Watcher, outputs, predict
from fastrec.train.objective import Scores
from fastrec.train.recommender import Recommender
from fastrec.train.run import Result, Run
from fastrec.train.settings import DeepConnSettings, SettingError, pick


def _read(data: Any, columns: ReviewColumns, **options: Any) -> Reviews:
    return data if isinstance(data, Reviews) else read_reviews(data, vars(columns), **options)


def _digest(reviews: Reviews | None) -> int | None:
    if reviews is None:
        return None
    digest = zlib.crc32(reviews.ratings.tobytes())
    for row in zip(reviews.users, reviews.items, reviews.texts, strict=True):
        digest = zlib.crc32(ascii(row).encode(), digest)
    return digest


def _stored(saved: Saved) -> tuple[Library, Tensor]:
    """Its reviews, and its word vectors. TF-IDF has none, and gets zeros."""
    with saved.trusted():
        library = Library.restored(saved.files["reviews"], saved.config["options"]["length"])
        tables = [v for k, v in saved.files["weights"].items() if k.endswith("embedding.weight")]
        # A view would keep the whole file of weights mapped in memory.
        return library, tables[0].clone() if tables else torch.zeros(len(library.vocabulary), 1)


def train(run: Run, data: Any, validation: Any, test: Any) -> Result:
    """Each of the variants on each seed's split. The model is the first of them."""
    variants = DeepCoNN.VARIANTS if run.options["variant"] == "all" else [run.options["variant"]]
    seeds = range(run.seed, run.seed + run.options.get("seeds", 1))
    if len(variants) * len(seeds) > 1 and (run.out or run.saved):
        raise SettingError("--out and --from are for one model, not --seeds or --variant all")
    if run.place.start and "vectors" in run.given:
        raise SettingError("--vectors cannot replace those of the model that --from names")
    columns, split = pick(ReviewColumns, run.options), pick(Split, run.options)
    reviews = _read(
        synthetic_reviews(seed=run.seed) if data is None else data, columns, time=split.time
    )
    validation, test = (None if x is None else _read(x, columns) for x in (validation, test))
    run.begin([_digest(x) for x in (reviews, validation, test)])
    known, vectors = _stored(run.saved) if run.saved else (None, run.options.get("vectors"))
    splits, first = [], None
    for run.seed in seeds:
        experiment = Experiment(
            reviews, pick(DeepConnSettings, run.options),
            seed=run.seed, test=test, vectors=vectors, device=run.device,
            validation=validation, split=split, known=known if run.online else None,
        )  # fmt: skip
        corpus, found = experiment.corpus, {}
        run.introduce(
            reviews,
            [len(corpus.train), len(corpus.validation), len(corpus.test)],
            f" (seed {run.seed}, {corpus.repeats:,} repeated rows left out); "
            f"{len(corpus.users):,} users, {len(corpus.items):,} items; "
            f"{len(corpus.vocabulary) - 1:,} words, {experiment.matched:,} with a vector",
        )
        for variant in variants:
            if len(variants) > 1:
                run.watcher.say(f"variant {variant}")
            model, trainer = _fit(run, experiment, variant)
            found[variant] = experiment.finish(model)
            first = first or Result(ReviewModel(model, corpus, columns), run.report(trainer))
        own = {"seed": run.seed, **experiment.baselines(), **found[variants[0]]}
        splits.append(own | {"variants": found})
    assert first
    for key in ("test", "paper", "mean", "baseline"):
        first.report[key] = ratings.pooled([split[key] for split in splits])
    first.report.update(task="ratings", splits=splits)
    return first


def _fit(run: Run, experiment: Experiment, variant: str) -> tuple[DeepCoNN, Trainer]:
    corpus = experiment.corpus
    epochs = run.settings(corpus.train, corpus.validation).epochs
    model, trainer = experiment.begin(variant=variant, epochs=epochs)

    def blend(_: Trainer) -> dict[str, Tensors]:
        """For the weights that are about to be saved, which are stored without it."""
        # The copy shares tensors that are neither weights nor buffers, such as initial vectors.
        shared = {id(x): x for x in vars(model).values() if isinstance(x, Tensor)}
        best = copy.deepcopy(model, shared)
        best.load_state_dict(trainer.best or model.state_dict())
        return {"blend": ratings.fit_blend(best, experiment.bias_model, corpus.validation)}

    if run.out:
        run.contents["reviews.json"] = corpus.stored()
        run.extra_tensors = blend if model.biases else run.extra_tensors
    run.fit(
        trainer, corpus.train, corpus.validation, functools.partial(state.appended_growth, model)
    )
    return model, trainer


@dataclasses.dataclass
class ReviewModel:
    """A trained DeepCoNN with the reviews that it knows users and items by.

    As in training, a pair is scored without that user's own review of that item.
    """

    module: DeepCoNN
    library: Library
    columns: ReviewColumns
    watcher: Watcher = dataclasses.field(default_factory=Watcher)

    @classmethod
    def restored(cls, saved: Saved, device: torch.device) -> "ReviewModel":
        library, vectors = _stored(saved)
        with saved.trusted():
            options = saved.config["options"]
            module = ratings.build_deepconn(library, vectors, pick(DeepConnSettings, options))
            module.load_state_dict(saved.files["weights"])
            if module.biases:
                ratings.apply_blend(module, saved.files["blend"])
        return cls(module.to(device).eval(), library, pick(ReviewColumns, options))

    def predict(self, data: Any) -> np.ndarray:
        """A rating for each row. Only the user and item columns are needed."""
        return predict(self.module, self._rows(data, self.columns, ("rating", "text"))).numpy()

    def stream(self, data: Any) -> Iterator[np.ndarray]:
        return iter([self.predict(data)])

    def evaluate(self, data: Any, label: str | None = None) -> dict[str, Scores]:
        """Scores as `test`; and as `baseline`, those of the training ratings' mean."""
        columns = dataclasses.replace(self.columns, rating=label or self.columns.rating)
        rows = self._rows(data, columns, ("text",))
        mean = torch.full([len(rows)], self.library.mean())
        found = {"test": outputs(self.module, rows), "baseline": [(mean, rows.targets)]}
        return {name: ratings.OBJECTIVE.scores(pairs) for name, pairs in found.items()}

    @functools.cached_property
    def recommender(self) -> Recommender:
        return Recommender(self.module, self.library)

    def recommend(
        self, user: str, k: int = 10, *, reviewed: bool = False
    ) -> list[tuple[str, float]]:
        """The k best items and their ratings, without those that the user has `reviewed`."""
        if (user := str(user)) not in self.recommender.users:
            self.watcher.say(f"the user {user!r} is not known, and gets a newcomer's items")
        return self.recommender.top_items(user, k, reviewed=reviewed)

    def _rows(self, data: Any, columns: ReviewColumns, optional: tuple[str, ...]) -> RatingRows:
        reviews = _read(data, columns, optional=optional)
        for note in reviews.notes:
            self.watcher.say(note)
        for role, names, known in (
            ("a user", reviews.users, self.library.users),
            ("an item", reviews.items, self.library.items),
        ):
            if count := sum(name not in known for name in names):
                self.watcher.say(f"{count:,} of {len(names):,} rows have {role} that is not known")
        return self.library.rows(tokenised(reviews))

"""DeepCoNN on a user's reviews: training, and the trained model."""

import copy
import dataclasses
import functools
import threading
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fastrec.data.messages import option, plural
from fastrec.data.options import FileOptions, ReviewColumns, Split, listed_names
from fastrec.data.reviews import Reviews, read_reviews
from fastrec.data.reviews.corpus import Library, tokenised
from fastrec.data.synthetic import synthetic_reviews
from fastrec.models import DeepCoNN
from fastrec.train import ratings, state
from fastrec.train.checkpoint import ModelError, Saved
from fastrec.train.experiment import Experiment
from fastrec.train.loop import Tensors, Trainer, Watcher, predict
from fastrec.train.objective import Scores
from fastrec.train.recommender import Recommender
from fastrec.train.run import Result, Run
from fastrec.train.scoring import file_options, in_eval_mode
from fastrec.train.settings import DeepConnSettings, SettingError, pick


def _read(data: Any, columns: ReviewColumns, **options: Any) -> Reviews:
    return data if isinstance(data, Reviews) else read_reviews(data, vars(columns), **options)


def _digest(reviews: Reviews | None, with_times: bool = True) -> int | None:
    """A checksum of all that decides what is trained on. Format version 1 left the times out."""
    if reviews is None:
        return None
    digest = zlib.crc32(reviews.ratings.tobytes())
    for row in zip(reviews.users, reviews.items, reviews.texts, strict=True):
        digest = zlib.crc32(ascii(row).encode(), digest)
    if with_times and reviews.times is not None:
        digest = zlib.crc32(reviews.times.tobytes(), digest)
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
        raise SettingError(
            f"{option('out')} and {option('start')} are for one model, not {option('seeds')} or "
            f"{option('variant', 'all')}"
        )
    if run.place.start and "vectors" in run.given:
        raise SettingError(
            f"{option('vectors')} cannot replace those of the model that {option('start')} names"
        )
    known, vectors = _stored(run.saved) if run.saved else (None, run.options.get("vectors"))
    columns, split = pick(ReviewColumns, run.options), pick(Split, run.options)
    files = pick(FileOptions, run.options)
    remembered = run.saved.config.get("columns") if run.saved else None
    run.config["columns"] = listed_names(files.columns) if files.columns else remembered
    reading = {"files": files, "remembered": remembered}
    reading |= {"spelling": known.spelling} if known else {}
    source = synthetic_reviews(seed=run.seed) if data is None else data
    reviews = _read(source, columns, time=split.time, **reading)
    validation, test = (
        None if part is None else _read(part, columns, **reading) for part in (validation, test)
    )
    parts = reviews, validation, test
    run.begin(list(map(_digest, parts)), lambda: [_digest(x, with_times=False) for x in parts])
    splits, first = [], None
    for run.seed in seeds:
        experiment = Experiment(
            reviews, pick(DeepConnSettings, run.options),
            seed=run.seed, test=test, vectors=vectors, device=run.device,
            validation=validation, split=split, known=known if run.online else None,
        )  # fmt: skip
        corpus, found = experiment.corpus, {}
        if run.resumed and known and not run.online and corpus.reviews != known.reviews:
            raise ModelError(f"the run in {run.out} had other data: its rows were split otherwise")
        run.introduce(
            reviews,
            [len(corpus.train), len(corpus.validation), len(corpus.test)],
            f" (seed {run.seed}, {plural(corpus.repeats, 'repeated row')} left out); "
            f"{plural(len(corpus.users), 'user')}, {plural(len(corpus.items), 'item')}; "
            f"{plural(len(corpus.vocabulary) - 1, 'word')}, {experiment.matched:,} with a vector",
        )
        for variant in variants:
            if len(variants) > 1:
                run.watcher.say(f"variant {variant}")
            model, trainer = _fit(run, experiment, variant)
            found[variant] = experiment.finish(model)
            first = first or Result(
                ReviewModel(model.eval(), corpus, columns, run.config["columns"]),
                run.report(trainer),
            )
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


_BUILDING_RECOMMENDER = threading.Lock()


@dataclasses.dataclass(frozen=True)
class ReviewModel:
    """A trained DeepCoNN with the reviews that it knows users and items by.

    As in training, a pair is scored without that user's own review of that item. Scoring changes
    nothing, so threads may share the model. The `options` of its methods are `FileOptions`.
    """

    module: DeepCoNN
    library: Library
    columns: ReviewColumns
    remembered: list[str] | None = None  # the columns of a training file without a header
    watcher: Watcher = dataclasses.field(default_factory=Watcher)
    _built: list[Recommender] = dataclasses.field(default_factory=list, init=False, repr=False)

    @classmethod
    def restored(cls, saved: Saved, device: torch.device, watcher: Watcher) -> "ReviewModel":
        library, vectors = _stored(saved)
        with saved.trusted():
            options = saved.config["options"]
            module = ratings.build_deepconn(library, vectors, pick(DeepConnSettings, options))
            module.load_state_dict(saved.files["weights"])
            if module.biases:
                ratings.apply_blend(module, saved.files["blend"])
        columns, remembered = pick(ReviewColumns, options), saved.config.get("columns")
        return cls(module.to(device).eval(), library, columns, remembered, watcher)

    def predict(self, data: Any, **options: Any) -> np.ndarray:
        """A rating for each row. Only the user and item columns are needed."""
        return self._ratings(self._read(data, self.columns, ("rating", "text"), options)).numpy()

    def stream(self, data: Any, **options: Any) -> Iterator[np.ndarray]:
        return iter([self.predict(data, **options)])

    def evaluate(self, data: Any, label: str | None = None, **options: Any) -> dict[str, Scores]:
        """Scores as `test`; and as `baseline`, those of the training ratings' mean."""
        columns = dataclasses.replace(self.columns, rating=label or self.columns.rating)
        reviews = self._read(data, columns, ("text",), options)
        targets = torch.tensor(reviews.ratings)
        mean = torch.full([len(reviews)], self.library.mean())
        found = {"test": self._ratings(reviews), "baseline": mean}
        return {name: ratings.OBJECTIVE.scores([(own, targets)]) for name, own in found.items()}

    @property
    def recommender(self) -> Recommender:
        """Is built on first use. The model also knows the users and items that are added to it."""
        with _BUILDING_RECOMMENDER:
            if not self._built:
                self._built.append(Recommender(self.module, self.library))
        return self._built[0]

    def recommend(
        self, user: str, k: int = 10, *, reviewed: bool = False
    ) -> list[tuple[str, float]]:
        """The k best items and their ratings, without those that the user has `reviewed`."""
        if (user := self.recommender.user_name(str(user))) not in self.recommender.users:
            self.watcher.say(f"the user {user!r} is not known, and gets a newcomer's items")
        return self.recommender.top_items(user, k, reviewed=reviewed)

    def _read(
        self, data: Any, columns: ReviewColumns, optional: tuple[str, ...], options: dict[str, Any]
    ) -> Reviews:
        reading = {"remembered": self.remembered, "spelling": self.library.spelling}
        reviews = _read(data, columns, optional=optional, files=file_options(options), **reading)
        for note in reviews.notes:
            self.watcher.say(note)
        known = self._built[0] if self._built else self.library
        for role, names, ids in (
            ("a user", reviews.users, known.users),
            ("an item", reviews.items, known.items),
        ):
            if count := sum(name not in ids for name in names):
                rows = f"{count:,} of {plural(len(names), 'row')}"
                self.watcher.say(f"{rows} have {role} that is not known ({count / len(names):.0%})")
        return reviews

    def _ratings(self, reviews: Reviews) -> Tensor:
        library = self.library
        found = predict(in_eval_mode(self.module), library.rows(tokenised(reviews)))
        for recommender in self._built:  # which alone has the texts of added users and items
            added = [
                row
                for row, (user, item) in enumerate(zip(reviews.users, reviews.items, strict=True))
                if recommender.users.get(user, 0) > len(library.users)
                or recommender.items.get(item, 0) > len(library.items)
            ]
            users, items = (
                [names[row] for row in added] for names in (reviews.users, reviews.items)
            )
            found[added] = recommender.score(users, items).cpu()
        return found

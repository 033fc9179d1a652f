"""What a run of any model needs around its loop: options, a start, saves, and a clean stop."""

import contextlib
import dataclasses
import json
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fastrec import backend
from fastrec.data import DataError
from fastrec.data.messages import option, plural
from fastrec.data.options import Columns, FileOptions, ReviewColumns, Split
from fastrec.data.rows import AnyRows
from fastrec.train import checkpoint, history, state
from fastrec.train.checkpoint import ModelError, Saved
from fastrec.train.loop import Keeper, Progress, Tensors, Trainer, Watcher
from fastrec.train.settings import (
    SETTINGS,
    TITLES,
    Place,
    SettingError,
    batch_size,
    check,
    names,
    pick,
)
from fastrec.train.team import Team, find_device

STOPPING = ("epochs", "patience")  # may change when a run is resumed
# May change for new data, and otherwise stay as they were.
TUNING = ["learning_rate", "batch_size", "weight_decay", "dropout", "bfloat16", "min_count"]
TUNING += ["label", *names(ReviewColumns)]
# Are not handed on to a run on new data.
OWN = ("seed", "vectors", *STOPPING, *names(Split, FileOptions))


def known_options(kind: str) -> list[str]:
    data = names(Columns, FileOptions)
    if kind == "deepconn":
        data = ["vectors", "seeds", *names(ReviewColumns, FileOptions)]
        data.remove("list_separator")
    return ["seed", "bfloat16", *names(SETTINGS[kind], Split, Place), *data]


def defaults(kind: str) -> dict[str, Any]:
    found = {"seed": 0, "bfloat16": False} | vars(SETTINGS[kind]())
    if kind != "deepconn":
        del found["batch_size"]  # it depends on the rows
    return _as_stored(found)


class Stopped(KeyboardInterrupt):
    """The run was asked to stop, and has saved."""


@dataclass(frozen=True)
class Result:
    """`model` is like what `load` gives. `report` is what `--json` prints."""

    model: Any
    report: dict[str, Any]


class Run(Keeper):
    """A context manager that holds the lock on the `out` folder while the run lasts.

    `sources` are the data as the caller gave it; files among them are never replaced.
    `resumed` is the save of this very run, and `origin` the model that new data adds to.
    """

    def __init__(
        self, kind: str, given: dict[str, Any], watcher: Watcher, sources: Sequence[Any] = ()
    ) -> None:
        known = known_options(kind)
        if unknown := given.keys() - set(known):
            raise TypeError(f"{kind} has no option {min(unknown)!r}; it has {', '.join(known)}")
        check(given)
        self.kind, self.place = kind, pick(Place, given)
        self.given = {k: _as_stored(v) for k, v in given.items() if k not in names(Place)}
        self.device = find_device(self.place.device)
        self.team = Team.join(self.device)
        self.watcher = Watcher() if self.team.rank else watcher
        self.out = None if self.place.out is None else Path(self.place.out)
        self._sources = [*sources, given.get("vectors")]
        self._writer: checkpoint.Writer | None = None  # only the first process has one
        self._stop, self._saved_at = False, time.monotonic()
        self.contents: dict[str, Any] = {}  # the model's own files, and its part of the config
        self.config: dict[str, Any] = {}
        self.extra_tensors: Callable[[Trainer], dict[str, Tensors]] = lambda _: {}

    def __enter__(self) -> "Run":
        with contextlib.ExitStack() as stack:
            if self.out:
                self._lock_folder(self.out, stack)
            self._find_saves()
            self.options = defaults(self.kind) | self._earlier_options() | self.given
            self.seed = self.options["seed"]
            self._held = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def _lock_folder(self, out: Path, stack: contextlib.ExitStack) -> None:
        """Locks in the first process. If that is refused, every process raises the error."""
        refusal = None
        if self.team.rank == 0:
            try:
                inputs = [file for source in self._sources for file in _files(source)]
                self._writer = stack.enter_context(checkpoint.Writer(out, inputs))
            except ModelError as error:
                refusal = str(error)
        if refusal := self.team.gather(refusal)[0]:
            raise ModelError(refusal)

    def _find_saves(self) -> None:
        place, out = self.place, self.out
        resume, overwrite = option("resume", True), option("overwrite", True)
        if out is None and (place.resume or place.overwrite):
            raise SettingError(f"{resume} and {overwrite} need {option('out')}, the model's folder")
        self._in_place = bool(out and place.start and Path(place.start).resolve() == out.resolve())
        has_model = out and (out / checkpoint.MANIFEST).exists()
        if has_model and not (place.resume or place.overwrite):
            raise ModelError(
                f"{out} already has a {checkpoint.MANIFEST}; give {resume} to go on with that run, "
                f"{overwrite} to replace it, or another folder"
            )
        self.resumed = self._read(out) if out and has_model and place.resume else None
        self.origin = self._read(Path(place.start)) if place.start and not self.resumed else None

    def _read(self, path: Path) -> Saved:
        saved = checkpoint.read(path)
        with saved.trusted():
            kind = saved.config["model"]
        if kind != self.kind:
            raise ModelError(f"the model in {path} is {kind}, not {self.kind}")
        return saved

    def _earlier_options(self) -> dict[str, Any]:
        if self.resumed and not self._in_place:
            return self.resumed.config["options"]
        if not (saved := self.saved):
            return {}
        self._expect_same(saved, self.given, (*TUNING, *OWN), "new data cannot change that")
        return {name: value for name, value in saved.config["options"].items() if name not in OWN}

    def _expect_same(
        self, saved: Saved, options: dict[str, Any], free: tuple[str, ...], why: str
    ) -> None:
        for name, value in options.items():
            if name not in free and value != (old := saved.config["options"].get(name)):
                was = f"no {option(name)}" if old is None else option(name, old)
                raise ModelError(f"the model in {saved.path} has {was}, not {value!r}; {why}")

    @property
    def saved(self) -> Saved | None:
        return self.resumed or self.origin

    @property
    def online(self) -> bool:
        return self.resumed.config["online"] if self.resumed else self.origin is not None

    def begin(self, digest: list[Any], version_1_digest: Callable[[], list[Any]]) -> None:
        """Tells the run which data it has. Only then is it known whether `resumed` is its own."""
        self.config["data"] = digest
        if self.resumed:
            is_old = self.resumed.config.get("data_version") == 1
            same = self.resumed.config["data"] == (version_1_digest() if is_old else digest)
            if self._in_place and self.place.overwrite and not (same and self.online):
                self.origin, self.resumed = self.resumed, None  # it died before its first save
            elif not same:
                raise ModelError(
                    f"the run in {self.out} had other data; repeat its command with "
                    f"{option('resume', True)}, or learn from new data with {option('start')}, "
                    f"and {option('overwrite', True)} or another {option('out')}"
                )
            else:
                why = f"{option('resume', True)} needs the same"
                self._expect_same(self.resumed, self.options, STOPPING, why)
        own = digest, self.options, self.saved and self.saved.config["progress"]
        if any(other != own for other in self.team.gather(own)):
            raise ModelError("the processes differ in their data, options or saved model")

    def settings(self, train: AnyRows, validation: AnyRows) -> Any:
        """With nothing to stop it early, a run takes one epoch unless told otherwise."""
        if not (len(validation) or "epochs" in self.given or (self.resumed and not self._in_place)):
            self.options["epochs"] = 1
        return pick(SETTINGS[self.kind], {"batch_size": batch_size(len(train))} | self.options)

    def fit(
        self,
        trainer: Trainer,
        train: AnyRows,
        validation: AnyRows,
        growth: Callable[[Tensors], state.Growth],
    ) -> None:
        trainer.seed, trainer.team = self.seed, self.team
        trainer.bfloat16 = self.options["bfloat16"]
        self.config["online"] = self.online
        if saved := self.saved:
            with saved.trusted():
                if self.resumed:
                    trainer.progress = at = Progress(**saved.config["progress"])
                    state.resume(trainer, saved.files)
                    self.watcher.say(f"resuming at row {at.done:,} of epoch {at.epoch}")
                else:
                    state.go_on(trainer, saved.files, growth(saved.files["weights"]))
            del saved.files["weights"], saved.files["latest"], saved.files["optimizer"]
        with self._stopping_cleanly():
            trainer.fit(train, validation, self.watcher, self)
        self._show(trainer.progress, draw=True)

    def due(self) -> bool:
        late = time.monotonic() - self._saved_at >= self.place.save_every
        return self.out is not None and (self._stop or late)

    def save(self, trainer: Trainer) -> None:
        if not self.out:
            return
        stop = any(self.team.gather(self._stop))
        if self._writer:
            files = state.capture(trainer) | self.extra_tensors(trainer)
            config = {"model": self.kind, "options": self.options, "finished": trainer.finished}
            config |= self.config | {"progress": dataclasses.asdict(trainer.progress)}
            tensors = {f"{name}.safetensors": own for name, own in files.items()}
            self._writer.write({"config.json": config} | tensors | self.contents)
            self._show(trainer.progress, draw=stop)
        self._saved_at = time.monotonic()
        if stop:
            self.team.gather(None)  # torchrun ends all when one has left
            raise Stopped(f"stopped, and saved to {self.out}; go on with {option('resume', True)}")

    def _show(self, progress: Progress, draw: bool) -> None:
        if self._writer:
            history.write_table(self._writer, progress.history)
            if draw and progress.history:
                history.draw(self._writer, progress, TITLES[self.kind])

    @contextlib.contextmanager
    def _stopping_cleanly(self) -> Iterator[None]:
        """The first Ctrl-C or SIGTERM saves after the step. A second does what it usually does."""
        own = self.out and threading.current_thread() is threading.main_thread()
        usual = {n: signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM) if own}

        def restore() -> None:
            for number, handler in usual.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

        def ask(*_: object) -> None:
            self._stop = True
            restore()

        for number in usual:
            signal.signal(number, ask)
        try:
            yield
        finally:
            restore()

    def introduce(self, data: Any, sizes: list[int], detail: str = "") -> None:
        self.watcher.say(
            f"{data.description}: {plural(sizes[0], 'row')} to train on, "
            f"{sizes[1]:,} to validate on, {sizes[2]:,} to test on{detail}"
        )
        width = min(30, max(map(len, data.columns), default=0))
        for line in [*(f"  {n:<{width}}  {how}" for n, how in data.columns.items()), *data.notes]:
            self.watcher.say(line)
        self.about = {
            "model": self.kind,
            "data": data.description,
            "seed": self.seed,
            "backend": backend.describe(),
            "columns": data.columns,
            "notes": data.notes,
            "rows": dict(zip(("training", "validation", "test"), sizes, strict=True)),
            "scored": "test" if sizes[2] else "validation" if sizes[1] else "training",
        }

    def report(self, trainer: Trainer) -> dict[str, Any]:
        return self.about | {
            "settings": dataclasses.asdict(trainer.settings),
            "history": [
                {key: value for key, value in record.items() if key != "seconds"}  # so it repeats
                for record in trainer.progress.history
            ],
            "best_epoch": trainer.progress.best_epoch,
            "out": self.out and str(self.out),
        }


def _files(source: Any) -> list[Path]:
    """The files that a path, a pattern, or a list of them stands for. Data in memory has none."""
    if isinstance(source, list | tuple) and all(isinstance(x, str | os.PathLike) for x in source):
        return [file for path in source for file in _files(path)]
    if not isinstance(source, str | os.PathLike):
        return []
    from fastrec.data.io.files import find_files  # synthetic rows train without smart_open

    try:
        return find_files(source)
    except (DataError, OSError):  # the reader will report it
        return []


def _as_stored(value: Any) -> Any:
    return json.loads(
        json.dumps(value, default=lambda x: os.fspath(x) if isinstance(x, os.PathLike) else list(x))
    )

"""`compare`, the function behind `fastrec compare`."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Unpack

from fastrec.data.messages import spell_option
from fastrec.train import variants
from fastrec.train.api import load_data, train_each
from fastrec.train.callbacks import Watcher
from fastrec.train.checkpoint.checkpointer import files_of
from fastrec.train.checkpoint.output import open_output
from fastrec.train.comparison import curves
from fastrec.train.comparison.lineup import make_lineup, split_options
from fastrec.train.comparison.summary import summarise
from fastrec.train.distributed import ProcessGroup, find_device
from fastrec.train.inference import preserving_rng_state
from fastrec.train.options import SettingError
from fastrec.train.registry import MODELS, TrainOptions
from fastrec.train.task import Report, Sources

if TYPE_CHECKING:
    from matplotlib.figure import Figure

REPORT, CURVES = "comparison.json", "learning-curves.png"


@dataclass(frozen=True)
class Comparison:
    """`report` is what `--json` prints."""

    report: Report

    def figure(self) -> "Figure":
        """Draws every run's learning curve in one Matplotlib figure."""
        return curves.learning_curves(self.report)


def compare(
    data: Any = None,
    *,
    models: str | Sequence[str] | None = None,
    validation: Any = None,
    test: Any = None,
    watcher: Watcher | None = None,
    **options: Unpack[TrainOptions],
) -> Comparison:
    """Trains several models over several `seeds` on one split, as `fastrec compare` does.

    `models` are names like `"fm"` or `"pnn:kernel"`; by default, the six of the PNN paper. The data
    and the options are those of `train`, and an option goes to each model that has it. The models
    are not kept: `train` gives any of them again, from its `seed` and the report's `split_seed`.

    >>> rows = {"colour": ["red", "blue"] * 100, "bought": [1, 0] * 100}
    >>> report = compare(rows, models=["lr", "fm"], label="bought", seeds=2).report
    >>> report["models"]["FM"]["test"]["auc"]
    {'mean': 1.0, 'std': 0.0}
    """
    own, given = split_options({"validation": validation, "test": test, **options})
    if own["overwrite"] and own["out"] is None:
        raise SettingError(f"{spell_option('overwrite', True)} needs {spell_option('out')}")
    device = find_device(own["device"])
    lineup = make_lineup(models, given, device, has_data=data is not None)
    group = ProcessGroup.join(device)
    if watcher is None or not group.is_main:
        watcher = Watcher()
    for note in lineup.notes:
        watcher.say(note)

    first = lineup.configs[0]
    seeds = range(first.options["seed"], first.options["seed"] + own["seeds"])
    # Seed by seed, so that DeepCoNN's variants share each seed's word vectors.
    configs = [variants.with_options(x, seed=seed) for seed in seeds for x in lineup.configs]
    sources = Sources(data, validation, test)
    with preserving_rng_state(device), contextlib.ExitStack() as stack:
        files = {}
        if own["out"] is not None and group.is_main:
            curves.require_matplotlib()
            inputs = [path for source in sources for path in files_of(source)]
            files = stack.enter_context(_outputs(Path(own["out"]), inputs, own["overwrite"]))
        _, [trial] = load_data(MODELS[first.model].task, sources, first, group)
        reports = [
            outcome.report | {"seconds": round(outcome.seconds, 3)}
            for outcome in train_each(trial, configs, group, watcher)
        ]
        comparison = Comparison(summarise(reports, first.split_seed))
        if files:
            files[REPORT].write(json.dumps(comparison.report).encode())
            comparison.figure().savefig(files[CURVES], format="png", dpi=120)
    return comparison


@contextlib.contextmanager
def _outputs(
    folder: Path, inputs: Sequence[Path], overwrite: bool
) -> Iterator[dict[str, IO[bytes]]]:
    """Opens the files before training, so that a refusal comes at once. They appear at the end."""
    is_new = not folder.exists()
    if not is_new and not folder.is_dir():
        raise SettingError(f"{folder} is a file; {spell_option('out')} names a folder")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with contextlib.ExitStack() as stack:
            yield {
                name: stack.enter_context(
                    open_output(folder / name, inputs=inputs, model=folder, overwrite=overwrite)
                )
                for name in (REPORT, CURVES)
            }
    finally:
        if is_new and not any(folder.iterdir()):
            folder.rmdir()

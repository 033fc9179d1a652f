"""Says which models a comparison trains, and gives each the options that it has."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from fastrec.data.messages import spell_option
from fastrec.data.options import listed_names
from fastrec.train import variants
from fastrec.train.api import refuse_data_options
from fastrec.train.config import RunConfig, notes_on_unused_options, resolve_config
from fastrec.train.options import Option, SettingError, options_of, parse_options
from fastrec.train.registry import MODELS
from fastrec.train.settings import RunOptions

PAPER_LINEUP = "lr,fm,fnn,ipnn,opnn,pnn*"
_PAPER_NAMES = {"ipnn": "pnn:inner", "opnn": "pnn:outer", "pnn*": "pnn:both"}

# These options of `train` apply to a comparison as a whole, with these changes.
_OWN_OPTIONS: dict[str, dict[str, Any]] = {
    "seeds": {
        "help": "Number of runs of each model, with the seeds from --seed on.",
        "group": "Training",
        "default": 3,
    },
    "out": {"help": "Folder for the report and the chart of learning curves."},
    "overwrite": {"help": "Replace a report and a chart that are already in that folder."},
    "device": {},
}


class Contender(NamedTuple):
    model: str  # its name in the registry
    fixed: dict[str, str]  # the option that its name has set, if that names a variant


class Lineup(NamedTuple):
    configs: list[RunConfig]  # one for each row of the table, with the first seed
    notes: list[str]


def comparison_options() -> list[Option]:
    """Returns every model's options, but not those for checkpoints, as no model is saved."""
    by_name: dict[str, list[Option]] = {}
    for spec in MODELS.values():
        for option in spec.options:
            by_name.setdefault(option.name, []).append(option)
    left_out = {option.name for option in options_of(RunOptions)} - _OWN_OPTIONS.keys()
    merged = []
    for name, (first, *others) in by_name.items():
        changes = {"aliases": tuple(alias for alias in first.aliases if alias not in by_name)}
        changes |= _OWN_OPTIONS.get(name, {})
        if any((x.default, x.automatic) != (first.default, first.automatic) for x in others):
            first = dataclasses.replace(first, automatic="each model's own")
        if name not in left_out:
            merged.append(dataclasses.replace(first, **changes))  # type: ignore[arg-type]
    return merged


def split_options(options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Checks the options. Returns the comparison's own, with defaults, and those for the models."""
    declared = comparison_options()
    given = parse_options("compare", declared, options)
    own = {x.name: given.pop(x.name, x.default) for x in declared if x.name in _OWN_OPTIONS}
    return own, given


def make_lineup(
    models: str | Sequence[str] | None,
    given: Mapping[str, Any],
    device: torch.device,
    has_data: bool,
) -> Lineup:
    """Configures each of the `models` with those of the `given` options that it has."""
    contenders = _parse_models(PAPER_LINEUP if models is None else models)
    configs: dict[str, RunConfig] = {}
    notes: dict[str, list[str]] = {}
    unused = set(given)
    for model, fixed in contenders:
        spec = MODELS[model]
        names = _option_names(model) - fixed.keys()
        unused -= names
        taken = {name: value for name, value in given.items() if name in names}
        parsed = parse_options(model, spec.options, taken | fixed)
        if not has_data:
            refuse_data_options(spec, parsed)
        config = resolve_config(model, spec.options, parsed, RunOptions(), device)
        for variant in variants.each_variant(config):
            title = variants.title(model, variant.options)
            configs[title] = variant  # A model that is named twice is trained once.
            notes[title] = notes_on_unused_options(variant, taken)
    if unused:
        raise _unused_option(min(unused), list(configs))
    return Lineup(list(configs.values()), _merge_notes(notes))


def _parse_models(models: str | Sequence[str]) -> list[Contender]:
    names = [name.strip().lower() for name in listed_names(models)]
    contenders = [x for name in names for x in _parse_model(_PAPER_NAMES.get(name, name))]
    if not contenders:
        raise SettingError(f"{spell_option('models')} names no model")
    first = contenders[0].model
    for model, _ in contenders:
        if type(MODELS[model].task) is not type(MODELS[first].task):
            raise SettingError(
                f"{first} and {model} learn from different kinds of data, so they cannot be "
                "compared on the same rows"
            )
    return contenders


def _parse_model(name: str) -> list[Contender]:
    """Parses MODEL or MODEL:VARIANT."""
    model, _, variant = name.partition(":")
    if model not in MODELS:
        known = ", ".join([*MODELS, *_PAPER_NAMES])
        raise SettingError(f"{spell_option('models')} has {name!r}; expected some of {known}")
    if not variant:
        return [Contender(model, {})]
    option, choices = variants.variant_option(model), variants.variant_names(model)
    if option is None:
        raise SettingError(f"{spell_option('models')} has {name!r}, but {model} has no variants")
    if variant not in (*choices, variants.ALL):
        raise SettingError(
            f"{spell_option('models')} has {name!r}; the variants of {model} are "
            f"{', '.join(choices)}, or {variants.ALL}"
        )
    return [Contender(model, {option.name: x}) for x in choices if variant in (x, variants.ALL)]


def _option_names(model: str) -> set[str]:
    return {name for option in MODELS[model].options for name in (option.name, *option.aliases)}


def _unused_option(name: str, titles: Sequence[str]) -> SettingError:
    owners = " or ".join(model for model in MODELS if name in _option_names(model))
    return SettingError(
        f"{spell_option(name)} would change none of {', '.join(titles)}; for it to have an "
        f"effect, name {owners} in {spell_option('models')}"
    )


def _merge_notes(notes: Mapping[str, list[str]]) -> list[str]:
    """Says each note once, with the models that it is about unless it is about all."""
    titles_by_note: dict[str, list[str]] = {}
    for title, lines in notes.items():
        for note in lines:
            titles_by_note.setdefault(note, []).append(title)
    return [
        note if len(titles) == len(notes) else f"{', '.join(titles)}: {note}"
        for note, titles in titles_by_note.items()
    ]

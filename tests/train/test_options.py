"""Each option is declared once, and none is accepted and then ignored."""

import dataclasses
import typing

import pytest
import typer

from fastrec.cli import app
from fastrec.data.options import ColumnOptions, FileOptions, ReviewColumns, SplitOptions
from fastrec.train import SettingError, load, train
from fastrec.train.options import Widths
from fastrec.train.registry import MODELS, TrainOptions
from fastrec.train.settings import COMMON_OPTIONS, FILE_OPTIONS, SPLIT_OPTIONS
from fastrec.train.tabular.options import COLUMN_OPTIONS
from tests.cli.test_commands import run
from tests.train.runs import Notes, small, without_baseline, without_learning_curve

EVERY_OPTION = [option for spec in MODELS.values() for option in spec.options]


def names(options):
    return {name for option in options for name in (option.name, *option.aliases)}


def fields(*classes):
    return {field.name for cls in classes for field in dataclasses.fields(cls)}


def test_the_keywords_that_editors_see_are_the_declared_options():
    hints = typing.get_type_hints(TrainOptions)
    assert {*hints, "validation", "test"} == names(EVERY_OPTION)  # these two are parameters
    for option in EVERY_OPTION:
        if option.type in (Widths, list[str]) or option.name not in hints:
            continue  # Python also takes any other sequence, or a single value
        for name in (option.name, *option.aliases):
            assert hints[name] | option.type == hints[name], name


@pytest.mark.parametrize("model", MODELS)
def test_the_flags_are_the_declared_options(model):
    command = typer.main.get_command(app).commands["train"].commands[model]
    declared = [option.name for option in MODELS[model].options]
    assert sorted(p.name for p in command.params) == sorted([*declared, "data", "as_json"])


def test_every_number_has_a_range():
    assert not [x.name for x in EVERY_OPTION if x.type in (int, float, Widths) and not x.range]


def test_the_options_for_data_are_those_that_the_readers_take():
    assert names(FILE_OPTIONS) == fields(FileOptions)
    assert names(COLUMN_OPTIONS) == fields(ColumnOptions)
    assert names(SPLIT_OPTIONS) == fields(SplitOptions)


@pytest.mark.parametrize("model", MODELS)
def test_the_options_of_other_models_are_refused(model):
    foreign = names(EVERY_OPTION) - names(MODELS[model].options)
    assert foreign
    for name in foreign:
        with pytest.raises(TypeError, match=f"{model} has no option '{name}'"):
            train(model, **{name: 1})
    flag = "--" + min(foreign).replace("_", "-")
    assert "No such option" in run("train", model, flag, 1).stderr


@pytest.mark.parametrize("model", MODELS)
def test_options_that_describe_data_are_refused_without_any(model):
    values = {"encoding": "utf-8", "min_count": 1, "test_share": 0.1, "validation_share": 0.1}
    values["keep_negatives"] = 0.5
    describing = fields(FileOptions, ColumnOptions, ReviewColumns) | {
        "time",
        "test",
        "validation",
        "start",
    }
    if model == "deepconn":
        describing.remove("time")  # It also splits synthetic reviews by time, in their own order.
    for option in MODELS[model].options:
        assert option.needs_data or option.name not in describing
        if option.needs_data:
            choices = [x for x in typing.get_args(option.type) if isinstance(x, str)]
            value = choices[0] if choices else values.get(option.name, "x")
            with pytest.raises(SettingError, match=f"{option.name}= needs DATA"):
                train(model, **{option.name: value})


def another_value(option, value):
    if option.type is bool:
        return not value
    if option.type is int:
        return value + 1
    if option.type is float:
        return value / 2 or 0.5
    if option.type == Widths:
        return [width + 1 for width in value]
    return next(choice for choice in typing.get_args(option.type) if choice != value)


@pytest.mark.parametrize("model", MODELS)
@without_baseline()
def test_every_setting_changes_the_scores(model):
    # Without validation rows the trained weights are kept, even if the linear start was better.
    options = small(model) | {"epochs": 1, "validation_share": 0}
    if model == "deepconn":
        del options["validation_share"]
    else:  # Only a column with many values has any hidden from training.
        options["data"] |= {"street": [f"s{row % 30}" for row in range(600)]}
    usual = train(model, **options).report
    declared = {option.name: option for option in MODELS[model].options}
    # Every other option is checked above, or is one that `train` itself acts on.
    others = fields(FileOptions, ColumnOptions, ReviewColumns, SplitOptions) | names(COMMON_OPTIONS)
    unused = set(getattr(MODELS[model].task, "unused", ()))
    settings = {name: value for name, value in usual["settings"].items() if name not in unused}
    assert declared.keys() - others - {"vectors", "seeds"} == settings.keys()
    for name, value in (settings | {"seed": 0}).items():
        if name != "patience":  # see test_patience_decides_when_training_stops
            changed = train(model, **options | {name: another_value(declared[name], value)}).report
            assert changed["test"] != usual["test"], name


@pytest.mark.parametrize("model", MODELS)
@without_baseline()
def test_patience_decides_when_training_stops(model):
    options = small(model) | {"learning_rate": 0, "epochs": 9}
    for patience in (1, 2):
        report = train(model, **options | {"patience": patience}).report
        assert len(report["history"]) == 1 + patience


@pytest.mark.parametrize(
    ("model", "options", "notes"),
    [
        ("pnn", {"inner_scale": 1, "product": "both"}, []),
        ("pnn", {"product": "outer"}, []),
        (
            "pnn",
            {"inner_scale": 1, "product": "outer"},
            ["inner_scale= has no effect with product='outer'"],
        ),
        ("fm", {"save_every": 1}, ["save_every= has no effect without out="]),
        (
            "fm",
            {"test": small("fm")["data"], "test_share": 0.5},
            ["test_share= has no effect with test="],
        ),
        ("deepconn", {"variant": "tfidf"}, ["dim= has no effect with variant='tfidf'"]),
    ],
)
def test_an_option_that_another_overrides_is_pointed_out(model, options, notes):
    watcher = Notes()
    train(model, **small(model) | options | {"epochs": 1}, watcher=watcher)
    assert [line for line in watcher.said if "no effect" in line] == notes


def test_scoring_refuses_options_that_it_would_ignore(tmp_path):
    options = small("deepconn") | {"epochs": 1}
    with without_learning_curve():
        train("deepconn", **options, out=tmp_path / "m")
    with pytest.raises(TypeError, match="no option 'epochs'"):
        load(tmp_path / "m").predict(options["data"], epochs=1)
    with pytest.raises(SettingError, match="list_separator= is for list columns"):
        load(tmp_path / "m").predict(options["data"], list_separator="|")


def test_an_option_and_its_alias_are_not_both_given():
    with pytest.raises(SettingError, match="lr is another name for learning_rate"):
        train("fm", learning_rate=0.1, lr=0.1)


@pytest.mark.parametrize("name", ["overwrite", "resume", "bfloat16"])
def test_a_word_is_not_taken_for_a_switch(name, tmp_path):
    with pytest.raises(SettingError, match=f"{name} is 'no'; expected True or False"):
        train("fm", out=tmp_path / "model", **{name: "no"})

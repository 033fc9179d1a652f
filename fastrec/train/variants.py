"""The variants of a model, such as PNN's products and DeepCoNN's ablations, and their titles."""

import dataclasses
import typing
from collections.abc import Mapping
from typing import Any

from fastrec.train.config import RunConfig
from fastrec.train.options import Option
from fastrec.train.registry import MODELS

ALL = "all"

# The papers' names, by model and variant.
_TITLES = {
    ("pnn", "inner"): "IPNN",
    ("pnn", "outer"): "OPNN",
    ("pnn", "both"): "PNN*",
    ("deepconn", "full"): "DeepCoNN",
    ("deepconn", "user"): "DeepCoNN-User",
    ("deepconn", "item"): "DeepCoNN-Item",
    ("deepconn", "tfidf"): "DeepCoNN-TFIDF",
    ("deepconn", "random"): "DeepCoNN-Random",
    ("deepconn", "dp"): "DeepCoNN-DP",
}


def variant_option(model: str) -> Option | None:
    """Returns the option that chooses among the model's variants, if it has any."""
    return next((x for x in MODELS[model].options if x.name in ("product", "variant")), None)


def variant_names(model: str) -> list[str]:
    option = variant_option(model)
    return [name for name in typing.get_args(option.type) if name != ALL] if option else []


def title(model: str, options: Mapping[str, Any]) -> str:
    """Returns the name of a model with these options, for a table or a chart.

    >>> title("pnn", {"product": "outer"}), title("pnn", {"product": "kernel"}), title("fm", {})
    ('OPNN', 'PNN-kernel', 'FM')
    """
    option, name = variant_option(model), MODELS[model].title
    if option is None:
        return name
    variant = options[option.name]
    return _TITLES.get((model, variant), f"{name}-{variant}")


def each_variant(config: RunConfig) -> list[RunConfig]:
    """Returns a configuration for each variant if `config` asks for all, and else `config`."""
    option = variant_option(config.model)
    if option is None or config.options[option.name] != ALL:
        return [config]
    return [with_options(config, **{option.name: name}) for name in variant_names(config.model)]


def with_options(config: RunConfig, **changes: Any) -> RunConfig:
    return dataclasses.replace(config, options={**config.options, **changes})

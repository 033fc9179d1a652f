"""Gives each column its role, and the model its fields."""

import dataclasses

import numpy as np

from fastrec.data import DataError
from fastrec.data.io.cells import (
    RECBOLE_TYPE,
    is_saved_index,
)
from fastrec.data.io.dataset import Dataset
from fastrec.data.io.files import natural_order
from fastrec.data.messages import option
from fastrec.data.options import Columns, listed_names
from fastrec.data.tabular import presets
from fastrec.data.tabular.fields import Field
from fastrec.data.tabular.inference import ColumnInference
from fastrec.data.tabular.sample import CATEGORY_SAMPLE_ROWS, sampled_rows, take_sample
from fastrec.data.threads import in_threads

# Columns that are filled in under a twentieth of the rows share a field, if there are many of them.
SPARSE_SHARE, MOST_SPARSE_COLUMNS = 0.05, 100

UNUSED = ("ignore", "label")  # the roles that give no field
_RECBOLE_ROLES = {":token": "categorical", ":token_seq": "multi", ":float_seq": "multi"}


def find_roles(dataset: Dataset, options: Columns, label: str, time: str | None) -> dict[str, str]:
    """The columns whose role is declared: by an option, a header's types, or a known log."""
    roles = dict.fromkeys(dataset.names, "entries") if dataset.is_sparse else {}
    for key, written in dataset.names.items():
        if (suffix := RECBOLE_TYPE.search(written.lower())) and suffix[0] in _RECBOLE_ROLES:
            roles[key] = _RECBOLE_ROLES[suffix[0]]
    roles |= presets.roles(dataset)
    saved_index = list(filter(is_saved_index, dataset.names))
    roles |= dict.fromkeys(saved_index + ([time] if time else []), "ignore")
    given = {label: "label"}
    for role in ("ignore", "numeric", "categorical", "multi"):
        for name in listed_names(getattr(options, role), dataset.names):
            key = dataset.find(name, role)
            if given.setdefault(key, role) != role:
                raise DataError(f"the column {name!r} cannot be both {given[key]} and {role}")
            if dataset.is_sparse and role != "ignore":
                raise DataError(
                    f"{option(role)} is for tables, but {dataset.name} has weighted ids"
                )
    if dataset.options.list_separator and "multi" not in (roles | given).values():
        raise DataError(f"{option('list_separator')} is for columns that {option('multi')} names")
    return roles | given


def infer_fields(
    dataset: Dataset, roles: dict[str, str], training: np.ndarray, targets: np.ndarray
) -> list[Field]:
    """The fields in the order of their columns' names, with buckets but no vocabularies yet."""
    usual, fewer = sampled_rows(training), sampled_rows(training, CATEGORY_SAMPLE_ROWS)
    used = [key for key in dataset.names if roles.get(key) not in UNUSED]

    def infer(key: str) -> tuple[list[Field], float]:
        sampled = fewer if roles.get(key) == "categorical" else usual
        sample = take_sample(dataset, key, sampled)
        filled_rows = sample.entry_rows()[sample.filled()]
        filled = np.count_nonzero(np.diff(filled_rows, prepend=-1)) / np.count_nonzero(sampled)
        if dataset.is_sparse:
            return [Field(key, "entries")], filled
        return ColumnInference(dataset, key, roles.get(key), sample, targets).fields(), filled

    found = in_threads(infer, sorted(used, key=natural_order), dataset.mean_entries)
    is_sparse = [bool(fields and filled < SPARSE_SHARE) for fields, filled in found]
    if sum(is_sparse) <= MOST_SPARSE_COLUMNS:
        is_sparse = [False] * len(found)
    fields = [
        dataclasses.replace(field, pooled=pooled)
        for (own, _), pooled in zip(found, is_sparse, strict=True)
        for field in own
    ]
    return sorted(fields, key=lambda field: field.pooled)

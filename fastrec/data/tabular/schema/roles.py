"""Collects the roles that are declared for columns, and so need not be inferred.

A role is a column type ("numeric", "categorical", "multi", "entries" or "avazu hours"), or one of
`UNUSED_ROLES`.
"""

from fastrec.data import DataError
from fastrec.data.io.cells import RECBOLE_TYPE, is_saved_index
from fastrec.data.io.dataset import Dataset
from fastrec.data.messages import spell_option
from fastrec.data.options import ColumnOptions, listed_names
from fastrec.data.tabular.presets import preset_roles

UNUSED_ROLES = ("ignore", "label", "weight")  # which give no field
_RECBOLE_ROLES = {":token": "categorical", ":token_seq": "multi", ":float_seq": "multi"}


def declared_roles(
    dataset: Dataset, options: ColumnOptions, label_column: str, time_column: str | None
) -> dict[str, str]:
    """Returns the roles by column key. An option overrules a preset, and a preset the header."""
    roles = dict.fromkeys(dataset.names, "entries") if dataset.source.is_sparse else {}
    for key, name in dataset.names.items():
        suffix = RECBOLE_TYPE.search(name.lower())
        if suffix and suffix[0] in _RECBOLE_ROLES:
            roles[key] = _RECBOLE_ROLES[suffix[0]]
    roles |= preset_roles(dataset)
    roles |= {key: "ignore" for key in dataset.names if is_saved_index(key) or key == time_column}
    roles |= _roles_from_options(dataset, options, label_column)
    if dataset.options.list_separator and "multi" not in roles.values():
        raise DataError(
            f"{spell_option('list_separator')} is for columns that {spell_option('multi')} names"
        )
    return roles


def _roles_from_options(
    dataset: Dataset, options: ColumnOptions, label_column: str
) -> dict[str, str]:
    roles = {label_column: "label"}
    if options.weight:
        roles[dataset.require_column(options.weight, "weight")] = "weight"
    for role in ("ignore", "numeric", "categorical", "multi"):  # each is an option's name
        for name in listed_names(getattr(options, role), dataset.names):
            key = dataset.require_column(name, role)
            if roles.setdefault(key, role) != role:
                raise DataError(f"the column {name!r} cannot be both {roles[key]} and {role}")
            if dataset.source.is_sparse and role != "ignore":
                raise DataError(
                    f"{spell_option(role)} is for tabular data, but {dataset.name} has weighted ids"
                )
    return roles

"""Brings the files of an earlier format version up to the present one, in memory."""

from typing import Any

# Version 1 did not record how long its lists were. Longer ones are still scored in full.
_LIST_WIDTH = 8

# How tabular models were built and trained before version 3 made these options.
_EARLIER_OPTIONS = {
    "batch_norm": False,
    "linear": False,
    "linear_start": False,
    "l2": 0.0,
    "linear_l2": 0.0,
    "all_rows": False,
    "train_unseen": False,
    "ema_decay": 0.9,
    "ema_power": 0.0,
}


def migrate(files: dict[str, Any], version: int) -> None:
    if version == 1:
        _from_version_1(files)
    if version <= 2:
        _from_version_2(files)


def earlier_batch_size(rows: int) -> int:
    """Returns the default batch size before version 3, which was not stored. Resuming needs it."""
    return min(4096, max(256, 1 << (rows // 1000).bit_length()))


def _from_version_2(files: dict[str, Any]) -> None:
    config = files["config"]
    config["settings"] = {}
    if "reviews" not in files:
        config["options"] |= _EARLIER_OPTIONS


def _from_version_1(files: dict[str, Any]) -> None:
    """Keeps each column parsed as version 1 parsed it, so that every row keeps its score."""
    config = files["config"]
    config["data_version"] = 1  # version 1 computed the data's fingerprint differently
    if "reviews" in files:
        files["reviews"]["spelling"] = 1
        return
    from fastrec.data.io.cells import column_key

    old = config["encoding"]
    numbers = {"content": "numbers", "decimal": "."}
    readings = {
        "categorical": {},
        "entries": {},
        "multi": {"separator": "|"},
        "numeric": numbers,
        "hour of day": {"content": "avazu hours"},
        "day of week": {"content": "avazu hours"},
    }
    fields = [
        {
            "column": column_key(field["column"]),
            "kind": "categorical" if field["kind"] == "multi" else field["kind"],
            "reading": readings[field["kind"]] | {"spelling": 1},
            "edges": field["edges"],
        }
        for field in old["fields"]
    ]
    label = {name: old[name] for name in ("task", "mean", "spread")}
    config["encoding"] = {
        "label": label | {"column": column_key(old["label"]), "reading": numbers},
        "fields": fields,
        "widths": [_LIST_WIDTH if field["kind"] == "multi" else 1 for field in old["fields"]],
        "cuts": old["cuts"],
        "nested_as_text": True,
    }

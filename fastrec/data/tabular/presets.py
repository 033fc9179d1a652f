"""The public click logs whose columns are known."""

from fastrec.data.io.cells import column_key
from fastrec.data.io.dataset import Dataset
from fastrec.data.io.header import CRITEO_CATEGORIES, CRITEO_COUNTS

_CRITEO = {column_key(name): "numeric" for name in CRITEO_COUNTS} | {
    column_key(name): "categorical" for name in CRITEO_CATEGORIES
}
_AVAZU = {"id", "hour", "banner_pos", "site_id", "app_id", "device_id", "device_ip"}


def roles(dataset: Dataset) -> dict[str, str]:
    """Each column's role if the dataset has all columns of Criteo's or Avazu's log; or nothing."""
    if dataset.names.keys() >= _CRITEO.keys():
        return _CRITEO
    if dataset.names.keys() >= _AVAZU:
        return dict.fromkeys(dataset.names, "categorical") | {"id": "ignore", "hour": "avazu hours"}
    return {}

"""The public click logs whose columns are known."""

from fastrec.data.io.cells import column_key
from fastrec.data.io.dataset import Dataset
from fastrec.data.io.formats.delimited import criteo

_CRITEO_ROLES = {
    **{column_key(name): "numeric" for name in criteo.COUNT_COLUMNS},
    **{column_key(name): "categorical" for name in criteo.CATEGORY_COLUMNS},
}
_AVAZU_COLUMNS = {"id", "hour", "banner_pos", "site_id", "app_id", "device_id", "device_ip"}


def preset_roles(dataset: Dataset) -> dict[str, str]:
    """Returns each column's role if the dataset is Criteo's or Avazu's log, and otherwise {}."""
    if dataset.names.keys() >= _CRITEO_ROLES.keys():
        return _CRITEO_ROLES
    if dataset.names.keys() >= _AVAZU_COLUMNS:
        return dict.fromkeys(dataset.names, "categorical") | {"id": "ignore", "hour": "avazu hours"}
    return {}

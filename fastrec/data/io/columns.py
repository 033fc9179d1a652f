"""Tracks the columns that a source has, and selects those to read."""

from collections.abc import Iterable

from fastrec.data import DataError
from fastrec.data.io.cells import column_key
from fastrec.data.io.request import ReadRequest
from fastrec.data.messages import spell_option
from fastrec.data.options import listed_names

MAX_COLUMNS = 2000


class ColumnSelector:
    """Collects a source's column names as the readers meet them, and selects by the request.

    A column that is not selected is never converted, so it cannot cause an error. A member of a
    nested object is the column `object.member`.
    """

    def __init__(self, source_name: str, request: ReadRequest) -> None:
        self.names: dict[str, str] = {}  # by key, as written in the source; selected or not
        self.object_keys: set[str] = set()  # the columns that hold nested objects
        self._source_name = source_name
        self._request = request
        self._expected = {path for key in request.expected for path in key_and_parents(key)}
        self._selected: set[str] = set()
        self._with_plain_values: set[str] = set()

    def select(self, names: Iterable[object]) -> dict[str, int]:
        """Registers these columns, and returns the position of each selected one, by key."""
        texts = [str(name).encode(errors="replace").decode().strip() for name in names]
        keys = [column_key(text) or f"unnamed: {position}" for position, text in enumerate(texts)]
        ignored = set(map(column_key, listed_names(self._request.ignored, keys)))
        positions: dict[str, int] = {}
        for position, (key, name) in enumerate(zip(keys, texts, strict=True)):
            is_selected = key in self._expected or not (
                self._request.only_expected or key in ignored
            )
            if is_selected or len(self.names) < 2 * MAX_COLUMNS:
                self.names.setdefault(key, name or key)
            if not is_selected:
                continue
            if key in positions:
                raise DataError(f"{self._source_name} has two columns called {name!r}")
            positions[key] = position
            self._selected.add(key)
            if len(self._selected) > MAX_COLUMNS:
                raise DataError(
                    f"{self._source_name} has over {MAX_COLUMNS:,} columns or fields, such as "
                    f"{name[:80]!r}; {spell_option('ignore')} leaves out a column or a whole object"
                )
        return positions

    def record_plain_values(self, key: str) -> None:
        """Records that the column holds values that are not objects."""
        self._with_plain_values.add(key)

    def record_object(self, key: str) -> None:
        """Records that the column holds objects.

        Their members replace it in `names`, unless other rows had plain values there.
        """
        if key not in self._with_plain_values:
            self.names.pop(key, None)
        self.object_keys.add(key)


def key_and_parents(key: str) -> list[str]:
    """Returns the keys of the objects that enclose a column, and then its own.

    >>> key_and_parents("user.home.floor")
    ['user', 'user.home', 'user.home.floor']
    """
    parts = key.split(".")
    return [".".join(parts[:count]) for count in range(1, len(parts) + 1)]

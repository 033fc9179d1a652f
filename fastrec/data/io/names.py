"""The columns that a source has, and which of them are read."""

from collections.abc import Collection, Iterable, Sequence

from fastrec.data import DataError
from fastrec.data.io.cells import column_key
from fastrec.data.messages import option
from fastrec.data.options import listed_names

MOST_COLUMNS = 2000


class ColumnNames:
    """Collects a source's column names as the readers meet them.

    The `expected` columns are read. So are all others but the `skipped` ones, unless
    `only_expected` is set. A column that is not read cannot be the cause of an error. An object's
    member is named `object.member`.
    """

    def __init__(
        self,
        source: str,
        expected: Collection[str],
        only_expected: bool,
        skipped: str | Sequence[str],
    ) -> None:
        self.written: dict[str, str] = {}  # by key
        self._source, self._only_expected, self._skipped = source, only_expected, skipped
        self._expected = {name for key in expected for name in with_parents(key)}
        self._read = set[str]()
        self.with_values = set[str]()
        self._objects = set[str]()

    def select(self, names: Iterable[object]) -> dict[str, int]:
        """Registers these columns, and gives the key and the place of each one that is read."""
        texts = [str(name).encode(errors="replace").decode().strip() for name in names]
        keys = [column_key(text) or f"unnamed: {place}" for place, text in enumerate(texts)]
        skipped = set(map(column_key, listed_names(self._skipped, keys)))
        places: dict[str, int] = {}
        for place, (key, written) in enumerate(zip(keys, texts, strict=True)):
            wanted = key in self._expected or not (self._only_expected or key in skipped)
            if wanted or len(self.written) < 2 * MOST_COLUMNS:
                self.written.setdefault(key, written or key)
            if not wanted:
                continue
            if key in places:
                raise DataError(f"{self._source} has two columns called {written!r}")
            places[key] = place
            self._read.add(key)
            if len(self._read) > MOST_COLUMNS:
                raise DataError(
                    f"{self._source} has over {MOST_COLUMNS:,} columns or fields, such as "
                    f"{written[:80]!r}; {option('ignore')} leaves out a column or a whole object"
                )
        return places

    def note_object(self, key: str) -> None:
        """Takes an object off the list, since its members stand for it; unless other rows had
        plain values there."""
        if key not in self.with_values:
            self.written.pop(key, None)
        self._objects.add(key)

    def is_object(self, key: str) -> bool:
        return key in self._objects


def with_parents(key: str) -> list[str]:
    parts = key.split(".")
    return [".".join(parts[:count]) for count in range(1, len(parts) + 1)]

"""What a caller tells the readers."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from fastrec.data.options import FileOptions, listed_names


@dataclass(frozen=True)
class ReadRequest:
    """What the caller knows of the data, and which columns it wants."""

    expected: Collection[str]  # column keys; a file's header is a line that has one of them
    options: FileOptions = field(default_factory=FileOptions)
    only_expected: bool = False  # whether to read no other columns
    ignored: str | Sequence[str] = ()  # columns not to read, named as in an option
    label: str = "label"  # the key that labels get if they are given apart from the data
    # The lists of names that a file without a header may have, as a model remembers them.
    remembered_names: Sequence[Sequence[str]] = ()
    keep_empty_rows: bool = False  # set for scoring, so that every row gets a score
    sparse_format: str | None = None  # libfm or libffm, for a file with no entries to show it
    cuts: list[int] | None = None  # see `formats.libfm.SparseReader`
    nested_as_text: bool = False  # see `typed.CellConverter`

    @property
    def given_names(self) -> list[str]:
        """The names in the option `columns`."""
        return listed_names(self.options.columns) if self.options.columns else []

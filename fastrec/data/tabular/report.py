"""What a user is told about the data: how each column was read, and what may mislead."""

from fastrec.data.io.dataset import Dataset
from fastrec.data.messages import option, plural
from fastrec.data.tabular.encode import Part
from fastrec.data.tabular.entries import by_column
from fastrec.data.tabular.fields import CYCLES, Encoding, Field


def describe_columns(
    dataset: Dataset, encoding: Encoding, label: str, is_named: bool, time: str | None
) -> dict[str, str]:
    """How each column was treated, by its name as written."""
    why = "" if is_named else f" (chosen by its name; {option('label')} names another)"
    treated = {label: f"the label: {encoding.label.task}{why}"}
    treated |= {fields[0].column: _describe(fields) for fields in by_column(encoding.fields)}
    for key in dataset.names:
        if key in encoding.empty_columns:
            treated.setdefault(key, "ignored: it had no values when the model was made")
        treated.setdefault(key, "the time to split by" if key == time else "ignored")
    return {dataset.names.get(key, key): how for key, how in treated.items()}


def _describe(fields: list[Field]) -> str:
    first = fields[0]
    if first.dormant:
        return f"ignored: {first.describe()}"
    if first.position is not None:
        described = f"vectors of {plural(len(fields), 'number')}, each in buckets"
    else:
        cycles = " and ".join(field.kind for field in fields if field.kind in CYCLES)
        parts = [field.describe() for field in fields if field.kind not in CYCLES]
        trend = "its trend has a field too" if len(parts) > 1 else ""
        described = "; ".join(filter(None, [*parts[:1], trend, cycles]))
    if words := first.reading.placeholders:
        what = (
            "an id of its own for" if first.reading.placeholders_have_ids else "empty where it has"
        )
        described += f"; {what} {' and '.join(map(repr, words))}"
    return described + ("; shares a field with other sparse columns" if first.pooled else "")


def high_unseen_shares(dataset: Dataset, part: Part, encoding: Encoding) -> dict[str, float]:
    shares = part.unseen_shares(encoding)
    return {dataset.names.get(key, key): x for key, x in shares.items()}


def unseen_notes(rows: str, shares: dict[str, float]) -> list[str]:
    listing = ", ".join(f"{name} {share:.0%}" for name, share in shares.items())
    return [f"{rows}: many values are unseen in training: {listing[:1000]}"] if shares else []

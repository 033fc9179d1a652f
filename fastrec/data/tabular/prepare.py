"""From a user's data to rows that a model can train on, or score.

The steps are: read the dataset, split it, infer its schema, learn vocabularies, and encode.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fastrec.data import DataError
from fastrec.data.io.cells import column_key
from fastrec.data.io.dataset import Dataset
from fastrec.data.io.source import Request
from fastrec.data.options import Columns, FileOptions, Split, listed_names
from fastrec.data.split import HANDFUL, TEST, TRAINING, VALIDATION, Times, assign, settled
from fastrec.data.tabular import encode, labels, learning, presets, repeats, report, schema
from fastrec.data.tabular.fields import Encoding, Field, Label
from fastrec.data.tabular.splits import ClickData, Repeats
from fastrec.data.tabular.values import split_times
from fastrec.data.threads import release_memory

VALIDATION_SHARE, TEST_SHARE = 0.1, 0.2


def read_datasets(
    parts: Sequence[Any], files: FileOptions, options: Columns, split: Split, known: Encoding | None
) -> list[Dataset | None]:
    """The data to split, and any that is given for validation and the test."""
    request = _request(files, options.label, known)
    request = dataclasses.replace(
        request,
        expected=[*request.expected, *([column_key(split.time)] if split.time else [])],
        # The checksum of format version 1 covers every column.
        only_expected=known is not None and not known.nested_as_text,
        skipped=options.ignore if known is None else (),
    )
    datasets: list[Dataset | None] = []
    for data in parts:
        datasets.append(dataset := None if data is None else Dataset(data, request))
        if dataset is not None:
            if not len(dataset):
                raise DataError(f"{dataset.name} has no rows")
            request = dataclasses.replace(request, cuts=dataset.source.cuts)
    return datasets


def _request(files: FileOptions, label: str | None, known: Encoding | None) -> Request:
    """What to look for in a dataset that has, or may have, this label."""
    if known is None:
        expected = labels.USUAL_NAMES if label is None else [column_key(label)]
        return Request(expected, files, label=expected[0])
    label = known.label.column if label is None else column_key(label)
    features = {field.column for field in known.fields}
    remembered = [known.columns] if known.columns else []
    unlabelled = [name for name in known.columns or () if column_key(name) != known.label.column]
    if unlabelled and features.issuperset(map(column_key, unlabelled)):
        remembered.append(unlabelled)  # with one column fewer, only the label can be absent
    return Request(
        {label, *features},
        files,
        label=label,
        remembered=remembered,
        sparse_format=known.source_format if known.is_weighted else None,
        cuts=known.cuts,
        nested_as_text=known.nested_as_text,
    )


def rows_to_score(
    data: Any, files: FileOptions, encoding: Encoding, label: str | None
) -> tuple[encode.StoredRows, dict[str, float], list[str]]:
    """The rows, the columns with many unseen values, and notes. Only a `label` gives targets."""
    request = _request(files, label, encoding)
    dormant = {field.column for field in encoding.fields if field.dormant}
    request = dataclasses.replace(request, expected=set(request.expected) - dormant)
    dataset = Dataset(
        data, dataclasses.replace(request, only_expected=True, keep_empty_rows=label is None)
    )
    targets = None
    if len(dataset) or dataset.source.header:
        encode.check_columns(dataset, encoding)
    if label is not None:
        if not len(dataset):
            raise DataError(f"{dataset.name} has no rows")
        targets = _targets(dataset, label, encoding.label)
    shape = encode.measure([dataset], encoding.fields, encoding.widths)
    part = encode.Part(encoding, shape)
    encode.encode(dataset, encoding, [part], targets=targets, with_hashes=False)
    unseen = report.high_unseen_shares(dataset, part, encoding)
    return part.rows, unseen, dataset.source.notes + report.unseen_notes(dataset.name, unseen)


def _targets(dataset: Dataset, name: str, label: Label) -> np.ndarray:
    return labels.read(dataset, dataset.find(name, "label"), label)


def prepare(
    datasets: Sequence[Dataset | None],
    options: Columns,
    split: Split,
    seed: int,
    *,
    known: Encoding | None = None,
    online: bool = False,
    learn: bool = True,
) -> ClickData:
    """Splits the first dataset, and encodes it by its training rows, which add to what is `known`.

    Without `learn`, they have been added already. `online` data keeps no rows for a test.
    """
    dataset, validation, test = datasets
    assert dataset is not None
    others = {part: other for part, other in enumerate(datasets) if part and other is not None}
    named = known.label.column if known and options.label is None else options.label
    column = labels.find_column(dataset, named)
    label = known.label if known else labels.infer(dataset, column, options)
    targets = _targets(dataset, column, label)
    is_handful = len(dataset) < HANDFUL
    split = settled(
        split,
        "end" if presets.roles(dataset) else "random",
        (VALIDATION_SHARE, 0 if online else TEST_SHARE),
        (validation is not None, test is not None),
        few=online and is_handful,
    )
    time = dataset.find(split.time, "time") if split.time else None
    times: Times | None = (lambda: split_times(dataset, time)) if time else None
    parts = assign(len(dataset), split, seed, times)
    training = parts == TRAINING
    if not training.any():
        raise DataError(f"{dataset.name}: the split leaves no rows to train on")
    if label.task == "clicks" and learn and not (online and is_handful):
        labels.expect_both_classes(dataset, targets, training)

    before: list[np.ndarray] = []
    if known is None:
        roles = schema.find_roles(dataset, options, column, time)
        encoding = _new_encoding(dataset, options, roles, label, training, targets)
    else:
        encoding = known
        if known.matrix_width and (width := dataset.source.matrix_width):  # it may gain columns
            encoding = dataclasses.replace(known, matrix_width=max(width, known.matrix_width))
        encode.check_columns(dataset, encoding)
        if learn:
            encoding, before = _grown_encoding(dataset, options, encoding, training)
    for other in others.values():
        encode.check_columns(other, encoding)
    shape = encode.measure([dataset, *others.values()], encoding.fields, encoding.widths)
    encoding = dataclasses.replace(encoding, widths=shape.widths)

    into = [encode.Part(encoding, shape) for _ in range(3)]
    encode.encode(dataset, encoding, into, parts, targets)
    for part, other in others.items():
        encode.encode(other, encoding, [into[part]], targets=_targets(other, column, label))
    release_memory()
    return _described(dataset, others, encoding, into, before, column, named, time)


def _new_encoding(
    dataset: Dataset,
    options: Columns,
    roles: dict[str, str],
    label: Label,
    training: np.ndarray,
    targets: np.ndarray,
) -> Encoding:
    """A handful of rows cannot show a column to be useless, so it keeps them all."""
    fields = _with_min_count(schema.infer_fields(dataset, roles, training, targets), options)
    fields, _ = learning.learn_fields(dataset, fields, training, is_new=True)
    if len(dataset) >= HANDFUL:
        rows = int(training.sum())
        fields = [learning.with_dormancy(field, rows) for field in fields]
    learning.expect_something_to_learn(dataset, fields)
    used = {field.column for field in fields}
    empty = [x for x in dataset.names if x not in used and roles.get(x) not in schema.UNUSED]
    given, header = dataset.options.columns, dataset.source.header
    is_named = given and (header is None or not header.written)
    return Encoding(
        labels.with_statistics(label, targets[training]),
        fields,
        widths=[],
        cuts=dataset.source.cuts,
        columns=listed_names(given) if given and is_named else None,
        matrix_width=dataset.source.matrix_width,
        empty_columns=empty,
    )


def _grown_encoding(
    dataset: Dataset, options: Columns, known: Encoding, training: np.ndarray
) -> tuple[Encoding, list[np.ndarray]]:
    fields = _with_min_count(known.fields, options)
    fields, before = learning.learn_fields(dataset, fields, training, is_new=False)
    if len(dataset) >= HANDFUL:
        learning.expect_something_to_learn(dataset, fields)
    return dataclasses.replace(known, fields=fields), before


def _with_min_count(fields: list[Field], options: Columns) -> list[Field]:
    if options.min_count is None:
        return fields
    return [dataclasses.replace(field, min_count=options.min_count) for field in fields]


def _described(
    dataset: Dataset,
    others: dict[int, Dataset],
    encoding: Encoding,
    parts: list[encode.Part],
    before: list[np.ndarray],
    label: str,
    named: str | None,
    time: str | None,
) -> ClickData:
    notes = [note for own in (dataset, *others.values()) for note in own.source.notes]
    unseen, finders = {}, dict[str, Callable[[], Repeats]]()
    for number, title in ((VALIDATION, "validation"), (TEST, "test")):
        part, is_scored = parts[number], number == TEST or not len(parts[TEST].rows)
        if not len(part.rows) or not (is_scored or number in others):
            continue
        # Validation rows choose the best epoch, so for the test they count as training rows.
        seen = [earlier.hashes for earlier in parts[:number]]
        finders[title] = functools.partial(repeats.find_repeats, part.hashes, seen)
        unseen = report.high_unseen_shares(dataset, part, encoding)
        notes += report.unseen_notes(f"the {title} rows", unseen)
    columns = report.describe_columns(dataset, encoding, label, named is not None, time)
    train, validation, test = (part.rows for part in parts)
    return ClickData(
        dataset.name, encoding, train, validation, test, columns, notes, before, unseen, finders
    )

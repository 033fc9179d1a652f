"""Encodes the splits for training, or one dataset for scoring."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from fastrec.data.io.dataset import Dataset
from fastrec.data.parsing.labels import parse_targets
from fastrec.data.split import SPLITS
from fastrec.data.tabular.check import check_columns
from fastrec.data.tabular.encode import overlap
from fastrec.data.tabular.encode.entries import Entries, encode_column
from fastrec.data.tabular.encode.layout import measure_layout
from fastrec.data.tabular.encode.writer import EncodedBlock, EncodedSplit, SplitWriter
from fastrec.data.tabular.fields import FeatureEncoding, group_by_column
from fastrec.data.tabular.labelled import LabelledData
from fastrec.data.utils.threads import prefetch, release_memory, thread_map


def encode_splits(
    data: LabelledData, encoding: FeatureEncoding
) -> tuple[FeatureEncoding, list[EncodedSplit]]:
    """Returns the encoding with its fields' widths, and the training, validation and test rows."""
    for dataset in data.held_out.values():
        check_columns(dataset, encoding)
    layout = measure_layout([data.dataset, *data.held_out.values()], encoding)
    encoding = dataclasses.replace(encoding, widths=layout.widths)
    writer = SplitWriter(encoding, layout, split_count=len(SPLITS))
    for rows, block in _encode_blocks(data.dataset, encoding, with_hashes=True):
        writer.append(block, data.targets[rows], data.splits[rows])
    for split, dataset in data.held_out.items():
        label_column = dataset.require_column(data.label_column, "label")
        targets = parse_targets(dataset, label_column, data.label)
        for rows, block in _encode_blocks(dataset, encoding, with_hashes=True):
            writer.append(block, targets[rows], np.full(block.row_count, split, np.uint8))
    release_memory()
    return encoding, writer.splits


def encode_dataset(
    dataset: Dataset, encoding: FeatureEncoding, targets: np.ndarray | None
) -> EncodedSplit:
    """Encodes all rows of a dataset, in order. Without `targets`, they are zeros."""
    writer = SplitWriter(encoding, measure_layout([dataset], encoding), split_count=1)
    for rows, block in _encode_blocks(dataset, encoding, with_hashes=False):
        block_targets = np.zeros(block.row_count, np.float32) if targets is None else targets[rows]
        writer.append(block, block_targets, np.zeros(block.row_count, np.uint8))
    return writer.splits[0]


def _encode_blocks(
    dataset: Dataset, encoding: FeatureEncoding, with_hashes: bool
) -> Iterator[tuple[slice, EncodedBlock]]:
    """Yields each block's rows and ids. Its columns are encoded in parallel, a block ahead."""
    columns = group_by_column(encoding.fields)
    streams = [encode_column(dataset, fields) for fields in columns]

    def advance(column: int) -> tuple[list[Entries], overlap.CellHashes | None]:
        parsed, entries = next(streams[column])
        return entries, overlap.hash_cells(columns[column][0], parsed) if with_hashes else None

    def encode_block(rows: slice) -> tuple[slice, EncodedBlock]:
        row_count = rows.stop - rows.start
        column_size = dataset.entries_per_column // len(dataset.block_rows)
        entries, cell_hashes = [], []
        for column_entries, hashes in thread_map(advance, range(len(columns)), column_size):
            entries += column_entries
            if hashes is not None:
                cell_hashes.append(hashes)
        row_hashes = overlap.hash_rows(cell_hashes, row_count) if with_hashes else None
        return rows, EncodedBlock(row_count, entries, row_hashes)

    return prefetch(map(encode_block, dataset.block_rows))

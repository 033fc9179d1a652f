"""Every operation, as the contract tests see it. One entry here gives an operation all of them."""

import itertools
from functools import partial

import pytest
import torch

from fastrec.bench import baselines
from tests.ops import oracles, table_fields
from tests.ops.entry import Entry, LinearEntry


def _ipnn_eager(f, theta, squared):
    return baselines.ipnn_einsum(f, theta) if squared else (theta @ f).norm(dim=2)


def _fm_eager(f, reduce):
    return baselines.fm_squares(f) if reduce else 0.5 * (f.sum(1).square() - f.square().sum(1))


_ipnn = partial(
    Entry, "ipnn", "BNMD", {"f": "BNM", "theta": "DN"}, oracles.ipnn, _ipnn_eager,
    (5, 4, 3, 6),
    ((7, 13, 10, 67), (2, 67, 3, 17), (3, 5, 101, 9), (35, 3, 1, 5)),
    ((421, 39, 16, 150), (203, 7, 33, 401), (2, 30, 250, 300), (150, 200, 3, 130),
     (301, 39, 10, 21)),
)  # fmt: skip
_opnn = partial(
    Entry, "opnn", "BNMD", {"f": "BNM", "weight": "DMM"}, oracles.opnn, baselines.opnn_flat,
    (5, 4, 3, 6),
    ((7, 13, 10, 67), (67, 2, 4, 17), (3, 5, 19, 9)),
    ((421, 39, 16, 150), (203, 7, 33, 70), (5, 3, 50, 300), (70, 30, 150, 130)),
)  # fmt: skip
_fm = partial(
    Entry, "fm", "BNM", {"f": "BNM"}, oracles.fm, _fm_eager,
    (5, 4, 3),
    ((19, 13, 10), (3, 2, 67), (7, 9, 5), (33, 5, 2)),
    ((1021, 39, 16), (67, 200, 37), (33, 70, 131), (3001, 30, 1)),
)  # fmt: skip
_fm_dense = partial(
    Entry, "fm_dense", "Bnk", {"z": "Bn", "v": "nk"},
    oracles.fm_dense, baselines.fm_dense_two_products,
    (5, 4, 3),
    ((35, 37, 10), (3, 16, 67), (7, 2, 5)),
    ((1021, 256, 32), (203, 1001, 7), (301, 9, 130), (5, 701, 50)),
)  # fmt: skip
_LINEAR = LinearEntry(
    "linear", "BKD", {"x": "BK", "weight": "DK"}, oracles.linear, torch.nn.functional.linear,
    (5, 7, 3),
    ((67, 13, 17), (99, 77, 83), (64, 131, 1)),
    ((1100, 403, 129), (70, 1025, 64)),
)  # fmt: skip


def _text_cnn_eager(tokens, table, weight, bias, padding):
    vectors = torch.nn.functional.embedding(tokens, table).mT
    return torch.nn.functional.conv1d(vectors, weight, bias, padding=padding).relu().max(2).values


_text_cnn = partial(
    Entry, "text_cnn", "BLVCFT", {"tokens": "BL", "table": "VC", "weight": "FCT", "bias": "F"},
    oracles.text_cnn, _text_cnn_eager,
    (5, 6, 19, 3, 4, 2),
    ((7, 13, 29, 10, 17, 3), (2, 70, 500, 33, 5, 1), (2, 3, 7, 131, 67, 5)),
    ((33, 200, 900, 150, 100, 3), (300, 90, 90000, 5, 130, 4)),
    bare=lambda *inputs, padding: (*inputs, None, padding, padding, None),
)  # fmt: skip

_PAIR_SIZES = (
    (5, 4, 3),
    ((19, 7, 10), (3, 2, 37), (2, 18, 1), (70, 3, 5)),
    ((421, 39, 10), (67, 70, 3), (33, 9, 131), (3, 41, 21), (301, 20, 1)),
)


def _pair_kernel_eager(f, kernel):
    if kernel.dim() == 3:
        return baselines.pair_kernel_broadcast(f, kernel)
    i, j = torch.triu_indices(f.shape[1], f.shape[1], 1)
    return (f[:, i] * f[:, j] * kernel).sum(2)


def _pair_kernel(axes):
    inputs = {"f": "BNM", "kernel": axes}
    return Entry(
        "pair_kernel", "BNM", inputs, oracles.pair_kernel, _pair_kernel_eager, *_PAIR_SIZES,
    )  # fmt: skip


def _of_f(op, axes, eager, **options):
    return Entry(op, "BNM", {"f": axes}, getattr(oracles, op), eager, *_PAIR_SIZES, options)


ENTRIES = [
    _ipnn({"squared": True}),
    _ipnn({"squared": False}),
    _opnn(),
    _fm({"reduce": True}),
    _fm({"reduce": False}),
    _fm_dense(),
    _text_cnn({"padding": 0}),
    _text_cnn({"padding": 2}),
    _of_f("pair_inner", "BNM", baselines.pair_inner_bmm),
    _of_f("pair_product", "BNM", oracles.pair_product),
    *(_pair_kernel(axes) for axes in ("MPM", "PM", "P1")),
    *(_of_f("ffm", "BNNM", oracles.ffm, reduce=reduce) for reduce in ("all", "dim", "none")),
    *table_fields.ENTRIES,
    _LINEAR,
]
ROUTES = [
    variant
    for entry in ENTRIES
    for variant in (
        [Entry(**vars(entry) | {"packed": packed}) for packed in (False, True)]
        if entry.op in ("ipnn", "opnn")
        else [entry]
    )
]
GPU_ENTRIES = [entry for entry in ENTRIES if entry.has_gpu_kernel]

every_entry = pytest.mark.parametrize("entry", ENTRIES, ids=str)


def edge_sizes(entry):
    """The small sizes with 0 or 1 on each axis in turn, and then 1 on all."""
    for axis, size in itertools.product(range(len(entry.small)), (0, 1)):
        if size > 0 or entry.axes[axis] not in entry.never_zero:
            yield (*entry.small[:axis], size, *entry.small[axis + 1 :])
    yield (1,) * len(entry.small)

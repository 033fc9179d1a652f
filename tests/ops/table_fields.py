"""The entries of the contract for operations that read a table by ids, and for `relu_dropout`."""

import itertools
from dataclasses import dataclass

import torch

from fastrec import ops
from tests.ops.entry import Entry


def _fields(ids, table, wide):
    """Sizes and widths. Fields differ in size; if `wide`, every other one has three columns."""
    widths, columns = [], ids.shape[1]
    while columns:
        widths.append(3 if wide and len(widths) % 2 else 1)
        columns -= widths[-1]
    extra = list(range(len(widths)))
    least = (table.shape[0] - sum(extra)) // len(widths)
    return [least + i for i in extra], widths


@dataclass(frozen=True)
class TableEntry(Entry):
    """Its sizes are the batch, the fields, the ids of the first field, and the embedding size."""

    never_zero = "FV"

    def __call__(self, ids, table, *rest, sparse=False):
        named = dict(zip(list(self.inputs)[2:], rest, strict=True)) | {"sparse": sparse}
        sizes, widths = self._fields(ids, table)
        mode = "mean" if self.options["wide"] else "sum"
        return getattr(ops, self.op)(ids, table, sizes, widths=widths, mode=mode, **named)

    def _fields(self, ids, table):
        try:
            return _fields(ids, table, self.options["wide"])
        except (IndexError, ZeroDivisionError):  # the operation is to refuse these arguments
            return [1], [1]

    def arguments(self, inputs):
        ids, table, *rest = inputs
        return ids, table, *rest, None, *self._fields(ids, table), self.options["wide"], False

    def make(self, sizes=None, dtype=torch.float32, device="cpu"):
        batch, fields, least, dim = sizes or self.small
        if self.op == "lookup_ffm":
            fields = min(fields, 19)  # its formula takes memory in the square of the columns
        columns = [
            torch.randint(-1, least + i, (batch, 3))
            if self.options["wide"] and i % 2
            else torch.randint(least + i, (batch, 1))
            for i in range(fields)
        ]
        rows = sum(least + i for i in range(fields))
        shapes = [(rows, dim * (fields if self.op == "lookup_ffm" else 1)), (rows, 1)]
        tables = [torch.randn(x).to(device, dtype) for x in shapes[: len(self.inputs) - 1]]
        return [torch.cat(columns, 1).to(device), *(x.requires_grad_() for x in tables)]


def entries_of(ids, table, wide):
    """For each column: its field, and its vectors times their factor."""
    sizes, widths = _fields(ids, table, wide)
    parts = zip(ids.split(widths, 1), table.split(sizes), strict=True)
    for field, (own, rows) in enumerate(parts):
        count = (own >= 0).sum(1, keepdim=True).clamp(min=1)
        for column in own.T:
            yield field, rows[column.clamp(min=0)].where(column[:, None] >= 0, 0) / count


def lookup(ids, table, wide):
    by_field = itertools.groupby(entries_of(ids, table, wide), lambda found: found[0])
    return torch.stack([sum(vector for _, vector in own) for _, own in by_field], 1)


def _machine(ids, table, linear, wide, side):
    pairs = itertools.combinations(entries_of(ids, table, wide), 2)
    single = sum(weight[:, 0] for _, weight in entries_of(ids, linear, wide))
    return single + sum((side(a, j) * side(b, i)).sum(1) for (i, a), (j, b) in pairs)


def lookup_fm(ids, table, linear, wide):
    return _machine(ids, table, linear, wide, lambda vector, _: vector)


def lookup_ffm(ids, table, linear, wide):
    fields = len(_fields(ids, table, wide)[0])
    return _machine(ids, table, linear, wide, lambda vector, j: vector.chunk(fields, 1)[j])


def _table_entry(oracle, wide):
    inputs = dict.fromkeys(["ids", "table", "linear"][: 2 if oracle is lookup else 3], "")
    large = ((1021, 39, 3000, 16), (5001, 2, 3, 37), (300, 7, 70000, 1))
    return TableEntry(
        oracle.__name__, "BFVM", inputs, oracle, oracle,
        (5, 4, 3, 3),
        ((19, 9, 5, 10), (3, 2, 9, 67), (70, 3, 1, 5)),
        ((221, 19, 300, 4), *large[1:]) if oracle is lookup_ffm else large,
        {"wide": wide},
    )  # fmt: skip


def _relu(x, bias):
    return (x + bias).relu()


ENTRIES = [
    *(_table_entry(f, wide) for f in (lookup, lookup_fm, lookup_ffm) for wide in (False, True)),
    Entry(
        "relu_dropout", "BD", {"x": "BD", "bias": "D"}, _relu, _relu,
        (5, 6), ((19, 67), (131, 3)), ((1021, 400), (3, 40001)),
        bare=lambda *inputs: (*inputs, None, None, 0.0),
    ),
]  # fmt: skip

"""The calls that make the launchers build their kernels."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch

from fastrec import ops, optim
from fastrec.bench.cases import HEADLINE
from tests.compare import evaluate

OTHER_BATCHES = (1, 16, 5001)  # Unless told not to, Triton specialises on 1 and on multiples of 16.
WIDTHS = ((1, 3, 1, 2), (1, 1, 1, 2), (1, 16, 1, 14), (5, 1, 7, 20))
# Between them, these have the fewest states and the most.
OPTIMIZERS = {
    "SGD": partial(optim.SGD, lr=0.1),
    "Adagrad": optim.Adagrad,
    "Adam": partial(optim.Adam, amsgrad=True),
    "RMSprop": partial(optim.RMSprop, centered=True, momentum=0.9),
}


class Case(NamedTuple):
    op: str
    name: str
    call: Callable[[], None]
    later_calls: tuple[tuple[str, Callable[[], None]], ...] = ()  # named calls that build nothing
    timed: bool = False  # whether a benchmark has this shape, so that nothing may spill
    tf32: bool = False
    vectorised: bool = False  # whether its rows must be loaded 16 bytes at a time


def timed_sizes(entry):
    """Returns the sizes of the entry's headline benchmarks."""
    found = []
    for case in (c for c in HEADLINE if c.op == entry.op):
        size = {"V": 20_000} | case.shape
        found.append(tuple(size[axis] for axis in entry.axes))
    return list(dict.fromkeys(found))


def passes(entry, sizes, dtype, *, only_input=None, tf32=False, other_batches=False):
    """A forward and a backward pass. `only_input` is the one input that needs a gradient."""
    name = f"{entry} {sizes} {dtype}"
    if tf32:
        name += " as TF32"
    if only_input is not None:
        name += f" for the gradient of {only_input}"

    def call(batch=sizes[0]):
        inputs = entry.make((batch, *sizes[1:]), dtype)
        for input_name, x in zip(entry.inputs, inputs, strict=True):
            x.requires_grad_(x.requires_grad and only_input in (None, input_name))
        evaluate(entry, inputs)

    batches = OTHER_BATCHES if other_batches else ()
    later = tuple((f"a batch of {batch}", partial(call, batch)) for batch in batches)
    return Case(entry.op, name, call, later, timed=sizes in timed_sizes(entry), tf32=tf32)


def _look_up(op, dim, widths, mode):
    sizes = [9] * len(widths)
    row_length = dim * len(widths) if op == "lookup_ffm" else dim
    table = torch.randn(sum(sizes), row_length, requires_grad=True)
    ids = torch.randint(9, (33, sum(widths)))
    # The gradient is sparse, since a dense one would add the row update's kernels.
    evaluate(
        partial(getattr(ops, op), sizes=sizes, widths=widths, mode=mode, sparse=True), [ids, table]
    )


def short_rows(op, dim):
    """A look-up of `dim` floats, which is a multiple of 4 that Triton would not notice itself."""
    call = partial(_look_up, op, dim, (1,) * 7, "sum")
    return Case(op, f"{op} of {dim} floats", call, vectorised=True)


def changing_widths(op):
    """A multi-valued look-up, whose fields have other numbers of columns in each batch."""
    first, *others = (partial(_look_up, op, 8, widths, "mean") for widths in WIDTHS)
    later = tuple(zip((f"the widths {widths}" for widths in WIDTHS[1:]), others, strict=True))
    return Case(op, f"{op} with the widths {WIDTHS[0]}", first, later, vectorised=True)


def row_update(optimizer, dim, dtype, all_rows=False):
    """A sparse step of one of `OPTIMIZERS`."""

    def call(entries=999):
        table = torch.nn.Embedding(9, dim, sparse=True, dtype=dtype)
        table(torch.randint(9, (entries,))).backward(torch.ones(entries, dim, dtype=dtype))
        OPTIMIZERS[optimizer](table.parameters(), all_rows=all_rows).step()

    later = tuple((f"{count} entries", partial(call, count)) for count in OTHER_BATCHES)
    return Case(
        "update_rows",
        f"{optimizer} on {'all ' if all_rows else ''}rows of {dim} {dtype}",
        call,
        later,
        timed=dim in (10, 16),
        vectorised=dtype == torch.float32 and dim % 4 == 0,
    )

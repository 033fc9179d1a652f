"""The contract, part three: bad arguments are refused by name."""

import re

import pytest
import torch

from fastrec import ops
from tests.ops.entries import every_entry


def _each_replaced(entry, change):
    for index, name in enumerate(entry.inputs):
        inputs = entry.make()
        inputs[index] = change(inputs[index].detach())
        yield name, inputs


@every_entry
@pytest.mark.parametrize(
    ("change", "kind", "words"),
    [
        (lambda x: x[None], ValueError, r"has shape \[1, .*expected \["),
        (lambda x: x.to(torch.int16), TypeError, "has dtype torch.int16; expected"),
        (lambda x: x.numpy(), TypeError, "is a ndarray; expected a tensor"),
        (lambda x: x.to_sparse(), TypeError, "is a torch.sparse_coo tensor; expected a dense"),
    ],
    ids=["rank", "dtype", "type", "layout"],
)
def test_a_wrong_argument_is_named(entry, change, kind, words):
    for name, inputs in _each_replaced(entry, change):
        with pytest.raises(kind, match=f"^{entry.op}: {name} {words}"):
            entry(*inputs)


@pytest.mark.parametrize(
    ("op", "shapes", "message"),
    [
        ("ipnn", [(2, 39, 4), (400, 26)], "theta has shape [400, 26], but f has 39 fields"),
        ("opnn", [(2, 3, 4), (5, 4, 3)], "size 4; expected [units, 4, 4]"),
        ("fm_dense", [(2, 3), (4, 5)], "v has shape [4, 5], but z has 3 features; expected [3,"),
    ],
)
def test_arguments_that_do_not_fit_together(op, shapes, message):
    function = getattr(ops, op)
    with pytest.raises(ValueError, match=re.escape(message)):
        function(*map(torch.ones, shapes))
    first = torch.ones(shapes[0])
    second = torch.ones({"ipnn": (4, 39), "opnn": (5, 4, 4), "fm_dense": (3, 5)}[op])
    with pytest.raises(TypeError, match=r"has dtype torch.float64, but \w has torch.float32"):
        function(first, second.double())
    with pytest.raises(ValueError, match=r"is on meta, but \w is on cpu"):
        function(first, second.to("meta"))


def test_registered_operators_refuse_what_would_read_out_of_bounds(kernel):
    def ones(*shape):
        return torch.ones(shape, device=kernel.device)

    with pytest.raises(ValueError, match="theta has shape"):
        torch.ops.fastrec.ipnn(ones(2, 3, 4), ones(5, 2), True)
    with pytest.raises(ValueError, match=r"grad(_out)? has shape"):
        torch.ops.fastrec.ipnn_backward(
            ones(1, 5), [True, True], ones(2, 3, 4), ones(5, 3), None, True
        )
    with pytest.raises(ValueError, match="sum has shape"):
        torch.ops.fastrec.opnn_backward(
            ones(2, 5), [True, True], ones(2, 3, 4), ones(5, 4, 4), ones(2, 3)
        )

"""What is particular to `relu_dropout`: the second term, and which values are dropped."""

from functools import partial

import pytest
import torch

import fastrec
from fastrec import ops
from tests.compare import assert_close, evaluate


def seeded(seed, *inputs, p):
    torch.manual_seed(seed)
    return ops.relu_dropout(*inputs, p=p)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("p", [0.0, 0.3, 1.0])
def test_every_back_end_drops_the_same_values_and_their_gradients(backend, p, dtype):
    like = {"device": backend.device, "dtype": dtype}
    inputs = [torch.randn(x, **like, requires_grad=True) for x in [(37, 43), (43,), (37, 43)]]
    with fastrec.use_backend("reference"):
        mask = seeded(5, torch.ones(37, 43, **like), p=p)
    assert mask.unique().tolist() == pytest.approx({0: [1], 0.3: [0, 1 / 0.7], 1: [0]}[p])
    grad, expected = evaluate(lambda x, bias, other: (x + bias + other).relu() * mask, inputs)
    assert_close(evaluate(partial(seeded, 5, p=p), inputs, grad)[1], expected)


@pytest.mark.parametrize("p", [0.01, 0.5])
def test_values_are_dropped_independently_and_at_the_rate_given(p):
    ones = torch.ones(2000, 500)
    first, again, other = (seeded(seed, ones, p=p) == 0 for seed in (1, 1, 2))
    assert torch.equal(first, again)
    noise, second = ((x.double() - p) / (p * (1 - p)) ** 0.5 for x in (first, other))
    later = [noise.roll(step, axis) for step in (1, 2, 8, 256) for axis in (0, 1)]
    for product in (noise, *(noise * x for x in (second, *later))):
        assert product.mean().abs() < 5 / product.numel() ** 0.5
    for axis in (0, 1):
        assert 0.85 < (noise.sum(axis) / noise.shape[axis] ** 0.5).std() < 1.15


def test_compiled_and_checkpointed_calls_drop_anew_and_consistently(kernel):
    x = torch.ones(20, 30, device=kernel.device, requires_grad=True)
    function = partial(ops.relu_dropout, p=0.5)
    torch.compiler.reset()
    for run in (
        torch.compile(function, fullgraph=True, backend="aot_eager"),
        partial(torch.utils.checkpoint.checkpoint, function, use_reentrant=False),
    ):
        _, (out, dx) = evaluate(run, [x], torch.ones_like(x))
        assert torch.equal(out, dx)
        assert not torch.equal(out, run(x))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"p": 1.5}, "p is 1.5"),
        ({"bias": torch.ones(2)}, r"bias has shape \[2\]; expected \[3\]"),
        ({"other": torch.ones(1, 3)}, r"other has shape \[1, 3\]; expected \[2, 3\]"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        ops.relu_dropout(torch.ones(2, 3), **options)

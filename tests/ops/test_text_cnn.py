"""What is particular to `text_cnn`: lengths, padding, ties, ids and sparse gradients."""

from functools import partial

import pytest
import torch

from fastrec import ops
from tests.compare import assert_close, assert_matches, evaluate
from tests.ops.entries import oracle_of


def make(device, words=11, batch=6, length=7, window=3):
    floats = [torch.randn(shape) for shape in [(words, 5), (9, 5, window), (9,)]]
    tokens = torch.randint(words, (batch, length), device=device)
    return [tokens, *(x.to(device).requires_grad_() for x in floats)]


@pytest.mark.parametrize("words", [11, 500])
@pytest.mark.parametrize("padding", [0, 1, 4])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_each_row_gives_what_its_text_would_alone(backend, padding, dtype, words):
    tokens, *floats = make(backend.device, words)
    lengths = [0, 1, 2, 3, 5, 7]
    for row, length in zip(tokens, lengths, strict=True):
        row[length:] = -99  # never read

    def alone(tokens, *floats):
        texts = [tokens[b : b + 1, :length] for b, length in enumerate(lengths)]
        rows = [oracle_of("text_cnn")(text, *floats, padding) for text in texts[1:]]
        return torch.cat([torch.zeros_like(rows[0]), *rows])

    given = torch.tensor(lengths, dtype=dtype, device=backend.device)
    ours = partial(ops.text_cnn, lengths=given, padding=padding)
    assert_matches(ours, alone, [tokens.to(dtype), *floats])


def test_without_a_bias(backend):
    def zero_bias(tokens, table, weight):
        return oracle_of("text_cnn")(tokens, table, weight, weight.new_zeros(9), 0)

    assert_matches(ops.text_cnn, zero_bias, make(backend.device)[:3])


def test_a_tie_goes_to_the_first_position(backend):
    table = torch.ones(200, 1, device=backend.device, requires_grad=True)
    tokens = torch.arange(200, device=backend.device).flip(0)[None]
    ops.text_cnn(tokens, table, torch.ones(1, 1, 2, device=backend.device)).sum().backward()
    assert table.grad.nonzero()[:, 0].tolist() == [198, 199]


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("padding_idx", [3, -8])
def test_padding_idx_is_read_but_not_trained(backend, padding_idx, sparse):
    inputs = make(backend.device)
    grad, (out, dtable, *rest) = evaluate(ops.text_cnn, inputs)
    assert dtable[3].any()
    dtable[3] = 0
    _, values = evaluate(
        partial(ops.text_cnn, padding_idx=padding_idx, sparse=sparse), inputs, grad
    )
    assert values[1].is_sparse == sparse
    assert_close([x.to_dense() for x in values], [out, dtable, *rest])


def test_a_sparse_gradient_holds_only_words_of_the_texts(backend):
    tokens, table, weight, _ = make(backend.device, words=1000)
    lengths = torch.tensor([2, 0, 0, 0, 0, 1], device=backend.device)
    ops.text_cnn(tokens, table, weight, lengths=lengths, sparse=True).sum().backward()
    touched = table.grad.coalesce().indices()[0].tolist()
    assert set(touched) == {*tokens[0, :2].tolist(), tokens[5, 0].item()}
    nothing = ops.text_cnn(tokens, table, weight, lengths=0 * lengths, sparse=True)
    assert not torch.autograd.grad(nothing.sum(), table)[0].to_dense().any()


def _call_and_wait(call):
    call()
    ops.raise_deferred_errors()


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("bad", [11, -1, 2**40])
def test_a_token_out_of_range_is_named(kernel, bad, sparse):
    inputs = make(kernel.device)
    inputs[0][4, 2] = bad
    with pytest.raises(IndexError, match=f"table has 11 rows, got the token {bad}"):
        _call_and_wait(lambda: ops.text_cnn(*inputs, sparse=sparse))


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("bad", [8, -1])
def test_a_length_out_of_range_is_named(kernel, bad, sparse):
    inputs, lengths = make(kernel.device), torch.tensor([1, 2, bad, 3, 4, 5], device=kernel.device)
    with pytest.raises(IndexError, match=f"tokens has 7 columns, got the length {bad}"):
        _call_and_wait(lambda: ops.text_cnn(*inputs, lengths=lengths, sparse=sparse))


def test_an_error_leaves_no_trace_on_the_next_call(kernel):
    tokens, *floats = make(kernel.device)
    with pytest.raises(IndexError):
        _call_and_wait(lambda: ops.text_cnn(tokens + 99, *floats, lengths=tokens[:, 0] + 99))
    assert ops.text_cnn(tokens, *floats).isfinite().all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"padding": -1}, "padding is"),
        ({"padding_idx": 11}, "padding_idx is 11, but table has 11 rows"),
        ({"lengths": torch.tensor([1])}, r"lengths has shape \[1\]; expected \[6\]"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        ops.text_cnn(*make("cpu"), **options)

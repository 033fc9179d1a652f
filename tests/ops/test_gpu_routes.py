"""The routes that the Triton launchers choose by size, each reached at a size that is quick."""

from unittest import mock

import pytest
import torch

from fastrec import ops
from tests.compare import assert_close, assert_matches, error, evaluate, in_float64
from tests.conftest import running_on
from tests.ops.table import ENTRIES

pytest.importorskip("triton")


@pytest.fixture(params=["triton", "cuda"])
def device(request):
    with running_on(request.param) as chosen:
        yield chosen.device


def entries_of(*names):
    return pytest.mark.parametrize("entry", [e for e in ENTRIES if e.op in names], ids=str)


@entries_of("ipnn")
def test_ipnn_with_long_embeddings_redoes_what_cancels_or_is_infinite(entry, device):
    f, theta = entry.make((6 if device == "cpu" else 300, 2, 32, 3), device=device)
    assert_matches(entry, entry.reference, [f, theta])
    f, theta = f.detach(), theta.detach()
    f[-2, 1], theta[1] = f[-2, 0] + torch.randn(32, device=device) / 1000, 1
    theta[1, 1] = -1
    out, exact = entry(f, theta), entry.reference(f.double(), theta.double())
    assert_close([out, out[-2, 1]], [exact, exact[-2, 1]])
    f[5, 1, 0] = -torch.inf
    assert (entry(f, theta)[5] == torch.inf).all()


@entries_of("ipnn", "opnn")
def test_a_packed_batch_too_large_for_scratch_goes_in_chunks(entry, device):
    sizes = (37, 13, 3, 2) if entry.op == "ipnn" else (37, 2, 13, 2)
    with mock.patch("fastrec.ops._triton.product.FREE_SCRATCH", 0):
        assert_matches(entry, entry.reference, entry.make(sizes, device=device))


def test_ipnn_finds_a_shared_offset_in_any_chunk_and_block_of_fields(device):
    """With whole numbers, the projections are exact in float32 and the inner products are not."""
    f, theta = torch.randn(21, 19, 4).round(), torch.randn(5, 19).round()
    f[-1] += 10_000
    inputs = [f.to(device), (theta - theta.roll(1, 1)).to(device).requires_grad_()]
    with mock.patch("fastrec.ops._triton.product.FREE_SCRATCH", 0):
        assert_matches(ops.ipnn, lambda f, theta: (theta @ f).square().sum(2), inputs)


def test_ipnn_in_float16_keeps_gradients_whose_inner_products_underflow(device):
    f = (torch.randn(9, 4, 8) / 10_000).to(device, torch.float16).requires_grad_()
    theta = torch.randn(5, 4).to(f).requires_grad_()
    grad, values = evaluate(ops.ipnn, [f, theta], 4096 * torch.randn(9, 5))
    for value, truth in zip(values[1:], in_float64(ops.ipnn, [f, theta], grad)[1:], strict=True):
        assert error(value, truth) < 2**-10


@pytest.mark.parametrize("words", [3, 400], ids=["projected", "sorted"])
def test_text_gradient_of_a_word_that_wins_in_many_rows(device, words):
    [entry] = [e for e in ENTRIES if str(e) == "text_cnn-padding=0"]
    tokens, *floats = entry.make((140, 2, words, 4, 2, 2), device=device)
    assert_matches(entry, entry.reference, [tokens % 3, *floats])


@entries_of("fm", "pair_inner")
def test_more_fields_than_registers_hold(entry, device):
    assert_matches(entry, entry.reference, entry.make((2, 70, 3), device=device))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@entries_of("ipnn", "opnn", "fm_dense", "pair_inner")
def test_cuda_float32_follows_torch_setting(entry):
    inputs = entry.make(entry.awkward[0], device="cuda")
    exact = entry.reference(*(x.double() for x in inputs))
    before, torch.backends.cuda.matmul.fp32_precision = (
        torch.backends.cuda.matmul.fp32_precision,
        "tf32",
    )
    try:
        rough = entry(*inputs)
    finally:
        torch.backends.cuda.matmul.fp32_precision = before
    assert error(entry(*inputs), exact) < 1e-6 < error(rough, exact) < 5e-3


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("entry", ENTRIES, ids=str)
def test_cuda_batch_of_more_rows_than_a_grid_has_columns(entry):
    """The parameters' gradients sum like rows here, so rounding errors all point one way."""
    first, *rest = entry.make((1, *entry.small[1:]), device="cuda")
    many = torch.cat([first.detach()] * 70_001).requires_grad_(first.requires_grad)
    assert_matches(
        lambda *x: entry(*x).mean(), lambda *x: entry.reference(*x).mean(), [many, *rest]
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("entry", ENTRIES, ids=str)
def test_cuda_replayed_launches_use_each_call_own_tensors(entry):
    kept = [entry.make(entry.awkward[0], device="cuda") for _ in range(3)]
    for inputs in kept:
        assert_matches(entry, entry.reference, inputs)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_replay_tells_apart_arguments_that_were_once_the_same_tensor():
    [entry] = [e for e in ENTRIES if e.op == "fm_dense"]
    z, v = entry.make((6, 6, 6), device="cuda")
    for inputs in ([z, z], [z, v]):
        assert_close([entry(*inputs)], [entry.reference(*(x.double() for x in inputs))])


def test_float32_products_in_pieces_keep_all_bits_and_infinities(device):
    """The interpreter multiplies float32 tiles whole, unless it is told otherwise."""
    f = torch.randn(3, 5, 7, device=device) * 10.0 ** torch.randint(-9, 9, (3, 5, 1), device=device)
    f[2, 0], f[2, 1:] = -torch.inf, 1.5
    with mock.patch("fastrec.ops._triton.precision", return_value="pieces"):
        out = ops.pair_inner(f)
    exact, scale = (ops.pair_inner(x.double()) for x in (f, f.abs()))
    assert ((out - exact).abs()[:2] < 2**-21 * scale[:2]).all()
    assert torch.equal(out[2].double(), exact[2])

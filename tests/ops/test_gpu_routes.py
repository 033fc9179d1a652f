"""The Triton launchers' routes: which one a size takes, and that each is right when forced."""

import contextlib
import importlib
from functools import partial
from unittest import mock

import pytest
import torch

from fastrec import ops
from fastrec.ops.ipnn.reference import ipnn as ipnn_formula
from tests.compare import assert_close, assert_matches, error, evaluate, in_float64
from tests.conftest import running_on, without_self_check
from tests.ops.entries import ENTRIES

gram = pytest.importorskip("fastrec.ops._triton.gram")
cancellation = pytest.importorskip("fastrec.ops.ipnn.gpu_cancellation")
Route = pytest.importorskip("fastrec.ops.text_cnn.gpu_routes").Route

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=["triton", "cuda"])
def device(request):
    with running_on(request.param) as chosen:
        yield chosen.device


def entries_of(*names):
    return pytest.mark.parametrize("entry", [e for e in ENTRIES if e.op in names], ids=str)


# For each operation with several routes, the module whose `choose_route` chooses one.
CHOOSERS = {
    "ipnn": "fastrec.ops.ipnn.gpu",
    "pair_inner": "fastrec.ops._triton.gram",
    "text_cnn": "fastrec.ops.text_cnn.gpu_routes",
}
# The kernels that only one of an operation's routes launches.
KERNELS = {
    ("ipnn", "direct"): {"ipnn_forward_kernel", "ipnn_grad_f_kernel"},
    ("ipnn", "packed"): {"ipnn_packed_epilogue_kernel", "ipnn_sum_grams_kernel"},
    ("text_cnn", "direct"): {"text_cnn_segment_sum_kernel"},
    ("text_cnn", "gathered"): {"text_cnn_segment_sum_kernel"},
    ("text_cnn", "projected"): {"text_cnn_scatter_kernel"},
    ("pair_inner", "unrolled"): {"gram_forward_kernel unrolled", "gram_backward_kernel unrolled"},
    ("pair_inner", "looped"): {"gram_forward_kernel looped", "gram_backward_kernel looped"},
}


@contextlib.contextmanager
def tf32_allowed():
    before = torch.backends.cuda.matmul.fp32_precision
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    try:
        yield
    finally:
        torch.backends.cuda.matmul.fp32_precision = before


def forcing(op, route):
    return mock.patch(f"{CHOOSERS[op]}.choose_route", return_value=route)


def first_entry(op):
    return next(entry for entry in ENTRIES if entry.op == op)


@contextlib.contextmanager
def launched_kernels():
    """Yields the set of kernels that are launched, apart from those of the self-check."""
    names = set()

    def noting(start):
        def spy(kernel, grid):
            def run(*args, **constants):
                names.add(f"{kernel.__name__} {constants.get('ROUTE', '')}".strip())
                return start(kernel, grid)(*args, **constants)

            return run

        return spy

    kind = type(gram.gram_forward_kernel)  # Triton's class of kernels, compiled or interpreted
    with without_self_check(), mock.patch.object(kind, "__getitem__", noting(kind.__getitem__)):
        yield names


def route_kernels(op, launched):
    """Returns those of the launched kernels that tell the operation's routes apart."""
    return launched & set().union(*(kernels for key, kernels in KERNELS.items() if key[0] == op))


@pytest.mark.parametrize(
    ("entry", "forced"),
    [(entry, route) for op, route in KERNELS for entry in ENTRIES if entry.op == op],
    ids=str,
)
def test_each_route_matches_the_formula_when_forced(entry, forced, device):
    route = Route(forced) if entry.op == "text_cnn" else forced
    with forcing(entry.op, route), launched_kernels() as launched:
        assert_matches(entry, entry.reference, entry.make(device=device))
    assert route_kernels(entry.op, launched) == KERNELS[entry.op, forced]


@pytest.mark.parametrize("trains_theta", [True, False])
@pytest.mark.parametrize("cancelling_units", [slice(None), slice(32, None), slice(0)], ids=str)
def test_ipnns_packed_gradient_of_f_is_as_accurate_as_eager(cancelling_units, trains_theta, device):
    """The fields share an offset. The units that cancel it are the ones that get a gradient."""
    f, theta, grad = torch.randn(24, 8, 16) + 1000, 1 + torch.randn(40, 8), torch.zeros(24, 40)
    theta[cancelling_units] -= theta[cancelling_units].mean(1, keepdim=True)
    grad[:, cancelling_units].normal_()
    inputs = [f.to(device).requires_grad_(), theta.to(device).requires_grad_(trains_theta)]
    launches = mock.patch.object(cancellation, "launch", wraps=cancellation.launch)
    with forcing("ipnn", "packed"), without_self_check(), launches as launch:
        _, (_, found, *_) = evaluate(ops.ipnn, inputs, grad)
    _, (_, eager, *_) = evaluate(ipnn_formula, inputs, grad)
    _, exact, *_ = in_float64(ipnn_formula, inputs, grad)
    assert error(found, exact) <= 1.5 * error(eager, exact)
    _, _, cancelled, *_ = launch.call_args.args
    assert cancelled.any() == grad.any()


@pytest.mark.parametrize(
    ("op", "sizes", "expected"),
    [
        ("ipnn", (2, 39, 16, 3), {"ipnn_forward_kernel", "ipnn_sum_grams_kernel"}),
        ("ipnn", (2, 39, 4, 3), KERNELS["ipnn", "direct"]),
        ("ipnn", (2, 16, 32, 3), KERNELS["ipnn", "packed"]),
        ("ipnn", (2, 17, 32, 3), {"ipnn_forward_kernel", "ipnn_sum_grams_kernel"}),
        ("text_cnn", (3, 10, 20, 4, 2, 2), KERNELS["text_cnn", "projected"]),
        ("text_cnn", (3, 10, 21, 4, 2, 2), KERNELS["text_cnn", "direct"]),
        ("pair_inner", (2, 64, 32), KERNELS["pair_inner", "unrolled"]),
        ("pair_inner", (2, 65, 32), KERNELS["pair_inner", "looped"]),
        (
            "pair_inner",
            (2, 64, 33),
            {"gram_forward_kernel looped", "gram_backward_kernel unrolled"},
        ),
    ],
)
def test_the_sizes_choose_the_route(op, sizes, expected, device):
    entry = first_entry(op)
    with launched_kernels() as launched:
        evaluate(entry, entry.make(sizes, device=device))
    assert route_kernels(op, launched) == expected


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_ipnn_in_half_types_packs_only_the_gradients_of_the_squared_norm(dtype):
    choose_route = importlib.import_module(CHOOSERS["ipnn"]).choose_route
    f = torch.empty(2, 16, 32, dtype=dtype)
    assert choose_route(f, squared=True, backward=False) == "direct"
    assert choose_route(f, squared=True, backward=True) == "packed"
    assert choose_route(f, squared=False, backward=True) == "direct"


@entries_of("ipnn")
def test_ipnn_with_long_embeddings_recomputes_what_cancels_or_is_infinite(entry, device):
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
    with mock.patch("fastrec.ops._triton.chunks.SCRATCH_ALWAYS_ALLOWED", 0):
        assert_matches(entry, entry.reference, entry.make(sizes, device=device))


def test_ipnn_finds_a_shared_offset_in_any_chunk_and_block_of_fields(device):
    """With whole numbers, the projections are exact in float32 and the inner products are not."""
    f, theta = torch.randn(21, 19, 4).round(), torch.randn(5, 19).round()
    f[-1] += 10_000
    inputs = [f.to(device), (theta - theta.roll(1, 1)).to(device).requires_grad_()]
    with mock.patch("fastrec.ops._triton.chunks.SCRATCH_ALWAYS_ALLOWED", 0):
        assert_matches(ops.ipnn, lambda f, theta: (theta @ f).square().sum(2), inputs)


def test_ipnn_in_float16_keeps_gradients_whose_inner_products_underflow(device):
    f = (torch.randn(9, 4, 8) / 10_000).to(device, torch.float16).requires_grad_()
    theta = torch.randn(5, 4).to(f).requires_grad_()
    grad, values = evaluate(ops.ipnn, [f, theta], 4096 * torch.randn(9, 5))
    for value, truth in zip(values[1:], in_float64(ops.ipnn, [f, theta], grad)[1:], strict=True):
        assert error(value, truth) < 2**-10


@pytest.mark.parametrize("words", [3, 400], ids=["projected", "direct"])
def test_text_gradient_of_a_word_that_is_the_argmax_in_many_rows(device, words):
    [entry] = [e for e in ENTRIES if str(e) == "text_cnn-padding=0"]
    tokens, *floats = entry.make((140, 2, words, 4, 2, 2), device=device)
    assert_matches(entry, entry.reference, [tokens % 3, *floats])


@entries_of("ipnn", "pair_kernel")
def test_the_narrow_tiles_of_a_b200_match_the_formula(entry, device):
    sizes = (2, 67, 40, 3) if entry.op == "ipnn" else (2, 5, 20)
    with mock.patch("fastrec.backend.gpu.needs_narrow_products", return_value=True):
        assert_matches(entry, entry.reference, entry.make(sizes, device=device))


@entries_of("fm", "pair_inner")
def test_more_fields_than_registers_hold(entry, device):
    assert_matches(entry, entry.reference, entry.make((2, 70, 3), device=device))


@needs_gpu
@entries_of("ipnn", "opnn", "fm_dense", "pair_inner")
def test_cuda_float32_follows_torch_setting(entry, on_gpu_kernels):
    inputs = entry.make(entry.awkward[0], device="cuda")
    exact = entry.reference(*(x.double() for x in inputs))
    with tf32_allowed(), mock.patch("fastrec.ops._triton.gemm.choose_route", return_value="triton"):
        in_tf32 = entry(*inputs)
    assert error(entry(*inputs), exact) < 1e-6 < error(in_tf32, exact) < 5e-3


@needs_gpu
@pytest.mark.parametrize("entry", ENTRIES, ids=str)
def test_cuda_batch_of_more_rows_than_a_grid_has_columns(entry, on_gpu_kernels):
    """The parameters' gradients sum like rows here, so rounding errors all point one way."""
    first, *rest = entry.make((1, *entry.small[1:]), device="cuda")
    many = torch.cat([first.detach()] * 70_001).requires_grad_(first.requires_grad)
    assert_matches(
        lambda *x: entry(*x).mean(), lambda *x: entry.reference(*x).mean(), [many, *rest]
    )


@entries_of("ipnn", "fm_dense", "pair_inner")
def test_tf32_operands_are_rounded_and_not_cut_off(entry, device):
    """Cutting off makes every positive product too small, by 7e-4 of it on average."""
    inputs = [
        x.detach().abs() for x in entry.make((35, 37, 16, 20)[: len(entry.axes)], device=device)
    ]
    exact = entry.reference(*(x.double() for x in inputs))
    with tf32_allowed():
        errors = entry(*inputs) / exact - 1
    assert errors.abs().max() > 1e-5
    assert errors.mean().abs() < 2e-4


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("forced", ["cublas", "triton"])
@entries_of("ipnn", "opnn", "text_cnn")
def test_each_gemm_matches_the_formula_when_forced(entry, forced, dtype, device):
    sizes = (9, 20, 7, 5, 6, 2) if entry.op == "text_cnn" else (37, 3, 32, 5)
    inputs = entry.make(sizes, dtype, device)
    with (
        mock.patch("fastrec.ops._triton.gemm.choose_route", return_value=forced),
        mock.patch("fastrec.ops._triton.chunks.SCRATCH_ALWAYS_ALLOWED", 0),
        launched_kernels() as launched,
    ):
        grad, values = evaluate(entry, inputs)
    for value, truth in zip(values, in_float64(entry.reference, inputs, grad), strict=True):
        assert error(value, truth) < (1e-5 if dtype == torch.float32 else 2**-9)
    uses_gemm = dtype == torch.float32 or entry.options.get("squared", True)
    assert ("gemm_kernel" in launched) == (forced == "triton" and uses_gemm)


@pytest.mark.parametrize("splits", [2, 8])
def test_text_cnn_gives_the_same_bits_however_the_positions_are_split(splits, device):
    tokens, *floats = first_entry("text_cnn").make((4, 200, 3, 4, 5, 2), device=device)
    lengths = torch.tensor([200, 0, 1, 131], device=device)
    grad, found = torch.randn(4, 5), []
    for count in (1, splits):
        with forcing("text_cnn", Route("direct", count)):
            found.append(
                evaluate(partial(ops.text_cnn, lengths=lengths), [tokens, *floats], grad)[1]
            )
    assert all(map(torch.equal, *found))


def test_bf16x6_products_keep_all_bits_and_infinities(device):
    """The interpreter multiplies tiles in plain float32, unless it is told otherwise."""
    f = torch.randn(3, 5, 7, device=device) * 10.0 ** torch.randint(-9, 9, (3, 5, 1), device=device)
    f[2, 0], f[2, 1:] = -torch.inf, 1.5
    with mock.patch("fastrec.ops._triton.gram.dot_precision", return_value="bf16x6"):
        out = ops.pair_inner(f)
    exact, scale = (ops.pair_inner(x.double()) for x in (f, f.abs()))
    assert ((out - exact).abs()[:2] < 2**-21 * scale[:2]).all()
    assert torch.equal(out[2].double(), exact[2])

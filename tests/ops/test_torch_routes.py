"""Where a GPU takes torch's own operators: which calls do, and that they keep the contract."""

from unittest import mock

import pytest
import torch

from fastrec import ops
from fastrec.backend import gpu
from tests.compare import assert_close, assert_matches, error, evaluate, in_float64
from tests.conftest import operations
from tests.ops.entries import GPU_ENTRIES, oracle_of

OPERATIONS = {operation.name: operation for operation in operations()}
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
every_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])


def torch_route_of(entry):
    operation = OPERATIONS[entry.op]
    return lambda *inputs: operation.torch_route(operation.arguments_type(*entry.arguments(inputs)))


@every_device
@pytest.mark.parametrize("entry", GPU_ENTRIES, ids=str)
def test_torchs_route_matches_the_formula(entry, device):
    for sizes in (entry.awkward[0], *entry.edge_sizes()):
        assert_matches(torch_route_of(entry), entry.reference, entry.make(sizes, device=device))


@every_device
def test_torchs_route_for_fm_dense_is_accurate_beside_a_huge_feature(device):
    [entry] = [x for x in GPU_ENTRIES if x.op == "fm_dense"]
    inputs = entry.make((20, 39, 8), device=device)
    inputs[0].detach()[:, 5] *= 1e6
    grad, values = evaluate(torch_route_of(entry), inputs)
    expected = in_float64(oracle_of("fm_dense"), inputs, grad)
    assert_close(values, expected)
    assert error(values[1][:, 5], expected[1][:, 5]) < 1e-5


@needs_gpu
@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("entry", GPU_ENTRIES, ids=str)
def test_cuda_small_batches_by_default(entry, autocast):
    inputs = entry.make(entry.awkward[0], device="cuda")
    if not autocast:
        assert_matches(entry, entry.reference, inputs)
        return
    with torch.autocast("cuda", torch.float16):
        out = entry(*inputs)
    assert error(out, entry.reference(*inputs)) < 4 * torch.finfo(torch.float16).eps


@needs_gpu
@pytest.mark.parametrize(
    ("op", "sizes", "by_kernel"),
    [
        ("relu_dropout", (4096, 400), False),
        ("relu_dropout", (65536, 400), True),
        ("opnn", (128, 39, 16, 400), False),
        ("opnn", (65536, 39, 16, 400), True),
        ("ipnn", (128, 39, 16, 400), True),
        ("ipnn", (128, 150, 4, 130), False),
        ("fm_dense", (128, 256, 32), True),
        ("fm_dense", (128, 5000, 32), False),
    ],
)
def test_cuda_shapes_choose_between_the_kernel_and_torch(op, sizes, by_kernel):
    entry = next(x for x in GPU_ENTRIES if x.op == op)
    out = entry(*entry.make(sizes, device="cuda"))
    assert ("fastrec" in out.grad_fn.name()) == by_kernel


@needs_gpu
def test_cuda_small_dropout_follows_the_seed_and_checks_its_arguments():
    x, masks = torch.ones(100, 100, device="cuda"), []
    for _ in range(2):
        torch.manual_seed(1)
        masks.append(ops.relu_dropout(x, p=0.25))
    assert torch.equal(*masks)
    assert masks[0].unique().tolist() == pytest.approx([0, 4 / 3])
    with pytest.raises(ValueError, match="bias has shape"):
        ops.relu_dropout(x, x[0, :1])


@pytest.mark.parametrize(
    ("capability", "dtype", "gemm_route", "text_method"),
    [
        ((8, 0), torch.float32, "triton", "direct"),
        ((9, 0), torch.float32, "triton", "direct"),
        ((10, 0), torch.float32, "triton", "direct"),
        ((8, 6), torch.float32, "cublas", "gathered"),
        ((8, 9), torch.float32, "cublas", "gathered"),
        ((12, 0), torch.float32, "cublas", "gathered"),
        ((8, 9), torch.bfloat16, "cublas", "direct"),
        ((9, 0), torch.float16, "cublas", "direct"),
    ],
)
def test_large_products_go_to_cublas_where_it_is_faster(capability, dtype, gemm_route, text_method):
    gemm = pytest.importorskip("fastrec.ops._triton.gemm")
    text_routes = pytest.importorskip("fastrec.ops.text_cnn.gpu_routes")
    table, weight = torch.empty(100, 8, dtype=dtype), torch.empty(4, 8, 3, dtype=dtype)
    with mock.patch.object(gpu, "card_of", return_value=gpu.Card("any", capability, is_amd=False)):
        assert gemm.choose_route(table, table) == gemm_route
        assert text_routes.choose_route(torch.empty(2, 9), table, weight).method == text_method


@pytest.mark.parametrize(
    ("op", "sizes"), [("fm_dense", (2, 9, 65)), ("pair_kernel", (2, 3, 33))], ids=str
)
@pytest.mark.parametrize(("capability", "by_torch"), [((8, 9), True), ((9, 0), False)], ids=str)
def test_a_consumer_card_leaves_long_float32_products_to_torch(op, sizes, capability, by_torch):
    entry, operation = next(x for x in GPU_ENTRIES if x.op == op), OPERATIONS[op]
    args = operation.arguments_type(*entry.arguments(entry.make(sizes)))
    with mock.patch.object(gpu, "card_of", return_value=gpu.Card("any", capability, is_amd=False)):
        assert operation.prefers_torch(args) == by_torch

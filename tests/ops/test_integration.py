"""The contract, part two: the operations work with the rest of PyTorch."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

from tests.compare import Calls, assert_close, assert_matches, error, evaluate, in_float64
from tests.ops.entries import every_entry

pytestmark = every_entry


@pytest.fixture
def kernels_only(entry, kernel, request):
    """Applies `no_formula`, unless the operation has no kernel for this back end."""
    if entry.has_kernel(kernel):
        request.getfixturevalue("no_formula")


def test_kernels_run_and_skip_unneeded_gradients(entry, kernel, kernels_only):
    inputs = entry.make(device=kernel.device)
    for x in inputs[:-1]:
        x.requires_grad_(False)
    with Calls() as calls:
        evaluate(entry, inputs)
    if not entry.has_kernel(kernel):
        assert not any(name.startswith("fastrec::") for name in calls.results)
        return
    assert f"fastrec::{entry.op}" in calls.results
    gradients = calls.results[f"fastrec::{entry.op}_backward"]
    gradients = [gradients] if isinstance(gradients, torch.Tensor) else gradients
    wanted = [x.requires_grad for x in inputs if x.is_floating_point()]
    wanted += [False] * (len(gradients) - len(wanted))  # for optional arguments that are not given
    assert [g.numel() > 0 for g in gradients] == wanted


def test_opcheck(entry, kernel):
    if not entry.has_kernel(kernel):
        pytest.skip("without a kernel, the registered operator is never called")
    operator = getattr(torch.ops.fastrec, entry.op).default
    torch.library.opcheck(operator, entry.arguments(entry.make(device=kernel.device)))


def test_compiles_whole_with_a_dynamic_batch(entry, kernel, kernels_only):
    torch.compiler.reset()
    backend = "aot_eager" if kernel.name == "triton" else "inductor"
    function = torch.compile(lambda *x: entry(*x) * 2, fullgraph=True, backend=backend)
    for batch in (7, 9, 40):
        inputs = entry.make((batch, *entry.small[1:]), device=kernel.device)
        torch._dynamo.mark_dynamic(inputs[0], 0)
        with torch.compiler.set_stance("default" if batch == 7 else "fail_on_recompile"):
            assert_matches(function, lambda *x: entry.reference(*x) * 2, inputs)


def test_gradcheck_and_gradgradcheck(entry):
    inputs = entry.make(dtype=torch.float64)
    assert torch.autograd.gradcheck(entry, inputs, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(entry, inputs)


def test_second_derivative_where_inputs_share_a_source(entry, kernel):
    def penalty(function):
        def run(*inputs):
            source = next(x for x in inputs if x.requires_grad)
            linked = [x if x is source or not x.requires_grad else x * source.std() for x in inputs]
            out = function(*linked).square().sum()
            (gradient,) = torch.autograd.grad(out, source, create_graph=True)
            return gradient

        return run

    assert_matches(penalty(entry), penalty(entry.reference), entry.make(device=kernel.device))


def test_func_grad_and_vmap(entry, kernel):
    inputs = entry.make(device=kernel.device)
    trained = tuple(index for index, x in enumerate(inputs) if x.requires_grad)
    _, (out, *gradients) = evaluate(entry, inputs, torch.ones_like(entry(*inputs)))
    assert_close(torch.func.grad(lambda *x: entry(*x).sum(), trained)(*inputs), gradients)

    def one_row(row, *rest):
        return entry(row[None], *rest)[0]

    axes = (0, *[None] * (len(inputs) - 1))  # only the first input has a batch
    assert_close([torch.vmap(one_row, axes)(*inputs)], [out])
    per_row = torch.vmap(torch.func.grad(lambda *x: one_row(*x).sum(), trained), axes)(*inputs)
    assert_close(
        [x if i == 0 else x.sum(0) for i, x in zip(trained, per_row, strict=True)], gradients
    )


def test_forward_mode_without_gradients(entry):
    *rest, last = (x.detach() for x in entry.make())
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(last, torch.randn_like(last))
        ours, theirs = (forward_ad.unpack_dual(f(*rest, dual))[1] for f in (entry, entry.reference))
    assert_close([ours], [theirs])


@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad])
def test_without_gradients(entry, kernel, mode, kernels_only):
    inputs = entry.make(device=kernel.device)
    with mode():
        out = entry(*(x.clone() for x in inputs))
    assert not out.requires_grad
    assert torch.equal(out, entry(*inputs))


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(entry, kernel, reentrant):
    inputs = entry.make(device=kernel.device)
    out = checkpoint(entry, *inputs, use_reentrant=reentrant)
    grad, expected = evaluate(entry, inputs)
    out.backward(grad)
    assert all(map(torch.equal, [out, *(x.grad for x in inputs if x.requires_grad)], expected))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_autocast_with_float32_parameters(entry, kernel, dtype, kernels_only):
    first, *parameters = entry.make(entry.awkward[0], dtype, kernel.device)
    inputs = [first, *(x.detach().float().requires_grad_() for x in parameters)]
    with torch.autocast(kernel.device, dtype):
        grad, values = evaluate(entry, inputs)
    result = dtype if entry.contract.follows_autocast else torch.float32
    assert [x.dtype for x in values] == [result, *(x.dtype for x in inputs if x.requires_grad)]
    for value, truth in zip(values, in_float64(entry.reference, inputs, grad), strict=True):
        assert error(value, truth) < torch.finfo(dtype).eps


def test_an_input_changed_before_backward_is_noticed(entry):
    if not entry.workload.has_kernel("cpu"):
        pytest.skip("autograd decides which inputs a formula saves")
    inputs = [x.clone() for x in entry.make()]
    out = entry(*inputs)
    inputs[-1].add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()


def test_meta_tensors(entry):
    grad, values = evaluate(entry, entry.make(device="meta"))
    assert grad.is_meta
    assert [x.shape for x in values] == [x.shape for x in evaluate(entry, entry.make())[1]]


@pytest.mark.parametrize("strict", [False, True])
def test_exports_as_standard_operators(entry, strict):
    class Model(torch.nn.Module):
        def forward(self, *inputs):
            return entry(*inputs)

    inputs = tuple(x.detach() for x in entry.make())
    program = torch.export.export(Model(), inputs, strict=strict)
    assert not any("fastrec" in str(node.target) for node in program.graph.nodes)
    assert_close([program.module()(*inputs)], [entry(*inputs)])


def test_several_python_threads(entry):
    jobs = [entry.make(entry.large[0]) for _ in range(4)]
    grad = torch.randn_like(entry(*jobs[0]))
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda inputs: evaluate(entry, inputs, grad)[1], jobs * 3))
    for values, inputs in zip(together, jobs * 3, strict=True):
        assert all(map(torch.equal, values, evaluate(entry, inputs, grad)[1]))


def test_forked_loader_workers(entry):
    inputs = [x.detach() for x in entry.make(entry.large[0])]
    expected = entry(*inputs)  # starts the parent's threads before the fork
    loader = DataLoader(
        range(2), num_workers=2, collate_fn=lambda _: entry(*inputs),
        multiprocessing_context="fork", timeout=60,
    )  # fmt: skip
    assert_close(list(loader), [expected] * 2)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_graph_replays_on_new_data(entry, on_gpu_kernels):
    inputs = entry.make(entry.awkward[0], device="cuda")
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        grad = evaluate(entry, inputs)[0]
    torch.cuda.current_stream().wait_stream(stream)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        _, values = evaluate(entry, inputs, grad)
    for x, new in zip(inputs, entry.make(entry.awkward[0], device="cuda"), strict=True):
        x.detach().copy_(new.detach())
    graph.replay()
    assert_close(values, in_float64(entry.reference, inputs, grad))

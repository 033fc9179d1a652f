"""Layers and models on a GPU: beside the CPU, in a CUDA graph, and under `torch.compile`."""

import copy
from functools import partial

import pytest
import torch
from torch.nn.functional import mse_loss

from fastrec import models, nn, optim
from tests.compare import error
from tests.gpu.devices import every_device, needs_gpu
from tests.nn.test_modules import MODULES

# A whole model compounds its operations' errors, each of which tests/ops holds to 1e-5.
TOLERANCE = 1e-4
SIZES, WORDS, BATCH = (5, 9, 7), 40, 24


def ids():
    return [torch.randint(min(SIZES), (BATCH, len(SIZES)))]


def weighted_lists():
    """Returns ids and values for fields of the widths 1, 3 and 2, with some empty slots."""
    entries = torch.randint(min(SIZES), (BATCH, 6))
    entries[::2, 3] = entries[::3, 5] = -1
    return [entries, torch.rand(BATCH, 6)]


def documents():
    """Returns the tokens, the lengths and the ids of users and of items."""
    tokens, lengths = torch.randint(WORDS, (2, BATCH, 12)), torch.randint(13, (2, BATCH))
    return [*tokens, *lengths, *torch.randint(6, (2, BATCH))]


def deepconn(**options):
    sizes = {"filters": 10, "latent": 4, "users": 6, "items": 6}
    return models.DeepCoNN(
        torch.randn(WORDS, 8), **sizes, dropout=0, biases=True, idf=torch.rand(WORDS), **options
    )


TABULAR = {
    "PNN": partial(models.PNN, dim=4, hidden=[8, 6], product="both"),
    "FM": partial(models.FM, dim=4),
    "FFM": partial(models.FFM, dim=4),
    "DeepFM": partial(models.DeepFM, dim=4, hidden=[8]),
}
SPARSE = {
    f"sparse {name}": (partial(build, SIZES, sparse=True), ids) for name, build in TABULAR.items()
}
LISTS = {
    f"{name} on lists": (partial(build, SIZES, widths=[1, 3, 2], mode="mean"), weighted_lists)
    for name, build in TABULAR.items()
}
DEEPCONN = {
    f"DeepCoNN {variant}": (partial(deepconn, variant=variant, train_vectors=True), documents)
    for variant in models.DeepCoNN.VARIANTS
}
OTHERS = {
    "sparse DeepCoNN": (partial(deepconn, train_vectors=True, sparse=True), documents),
    "PNN of pairs": (partial(models.PNN, SIZES, 4, [8, 6], product="pair"), ids),
    "batch norm": (partial(nn.MLP, 4, [9], 3, batch_norm=True), lambda: [torch.randn(BATCH, 4)]),
}


def each_of(cases):
    return pytest.mark.parametrize(("build", "inputs"), cases.values(), ids=cases)


def assert_alike(values, expected):
    """Compares two dictionaries of tensors, by the ratio of norms."""
    assert values.keys() == expected.keys()
    errors = {name: error(values[name].to_dense(), expected[name].to_dense()) for name in values}
    assert all(x < TOLERANCE for x in errors.values()), errors


def result_and_gradients(module, inputs, device, dtype):
    module = copy.deepcopy(module).to(device, dtype)
    inputs = [
        x.to(device, dtype, copy=True).requires_grad_() if x.is_floating_point() else x.to(device)
        for x in inputs
    ]
    out = module(*inputs)
    grad = torch.randn(out.shape, generator=torch.Generator().manual_seed(1))
    out.backward(grad.to(out))
    leaves = dict(module.named_parameters()) | dict(enumerate(inputs))
    return {"result": out} | {name: x.grad for name, x in leaves.items() if x.grad is not None}


@every_device
@each_of(MODULES | SPARSE | LISTS | DEEPCONN | OTHERS)
def test_results_and_gradients_are_those_of_the_cpu_in_float64(build, inputs, device):
    module, x = build(), inputs()
    with torch.no_grad():
        for weight in module.parameters():  # Weights that start at zero would hide their terms.
            weight.normal_(std=0.5)
    values = result_and_gradients(module, x, device, torch.float32)
    assert all(value.device.type == device for value in values.values())
    assert_alike(values, result_and_gradients(module, x, "cpu", torch.float64))


def batches_on_the_gpu(inputs, count):
    """Returns batches that each hold a model's arguments, and then its targets."""
    return [[x.cuda() for x in (*inputs(), torch.randn(BATCH))] for _ in range(count)]


def step(model, optimizer, batch):
    *inputs, targets = batch
    optimizer.zero_grad()
    mse_loss(model(*inputs), targets).backward()
    optimizer.step()


def adam(model, **options):
    """Its large `eps` keeps rounding errors in a gradient near zero from becoming whole steps."""
    return optim.Adam([x for x in model.parameters() if x.requires_grad], 0.01, eps=1e-3, **options)


def assert_trained_like_eager(model, untrained, batches):
    optimizer = adam(untrained)
    for batch in batches:
        step(untrained, optimizer, batch)
    assert_alike(dict(model.named_parameters()), dict(untrained.named_parameters()))


@needs_gpu
@each_of(SPARSE | {"DeepCoNN": (deepconn, documents)})
def test_a_whole_step_replays_in_a_cuda_graph_on_new_batches(build, inputs):
    model, batches = build().cuda(), batches_on_the_gpu(inputs, 5)
    untrained, optimizer = copy.deepcopy(model), adam(model, capturable=True)
    static = [x.clone() for x in batches[0]]

    warm_up = torch.cuda.Stream()
    warm_up.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(warm_up):
        step(model, optimizer, static)
    torch.cuda.current_stream().wait_stream(warm_up)

    optimizer.zero_grad()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step(model, optimizer, static)
    for batch in batches[1:]:
        for buffer, values in zip(static, batch, strict=True):
            buffer.copy_(values)
        graph.replay()
    assert_trained_like_eager(model, untrained, batches)


@needs_gpu
@pytest.mark.parametrize(
    ("name", "sizes", "sparse"),
    [("PNN", (11, 12, 13), False), ("FM", (11, 12, 14), False), ("DeepFM", (11, 12, 15), True)],
    ids=["PNN", "FM", "sparse DeepFM"],
)
def test_cuda_reduce_overhead_mode_trains_a_model_that_never_ran_eagerly(name, sizes, sparse):
    """No other test has these sizes, so whatever a look-up caches is made in a compiled call."""
    model, batches = TABULAR[name](sizes, sparse=sparse).cuda(), batches_on_the_gpu(ids, 6)
    untrained, optimizer = copy.deepcopy(model), adam(model)
    torch.compiler.reset()
    compiled = torch.compile(model, mode="reduce-overhead")
    for batch in batches:  # torch warms up, then records, and then replays.
        torch.compiler.cudagraph_mark_step_begin()
        step(compiled, optimizer, batch)
    assert_trained_like_eager(model, untrained, batches)
    torch.compiler.reset()

"""An optimizer's state where the parameter's layout or dtype is unusual, or another made it."""

import copy

import pytest
import torch

from fastrec import optim
from tests.compare import assert_close, error
from tests.gpu.devices import needs_gpu

FUSED = [
    ("Adam", {}),
    ("Adam", {"amsgrad": True, "fused": True}),
    ("SGD", {"momentum": 0.9, "fused": True}),
    ("Adagrad", {"fused": True}),
]
LAYOUTS = {
    "channels last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "transposed": lambda x: x.transpose(0, 3).contiguous().transpose(0, 3),
    "with gaps": lambda x: x.repeat_interleave(2, 3)[..., ::2],
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize(("name", "options"), FUSED, ids=str)
def test_steps_are_torchs_after_a_parameter_changes_layout(name, options, layout):
    ours = torch.randn(4, 3, 2, 5, requires_grad=True)
    theirs = ours.detach().clone().requires_grad_()
    optimizers = [
        getattr(optim, name)([ours], 0.1, **options),
        getattr(torch.optim, name)([theirs], 0.1, **options | {"fused": False}),
    ]
    for change in (torch.clone, layout, torch.Tensor.contiguous, layout):
        ours.data = change(ours.data)
        theirs.grad = torch.randn_like(theirs)
        ours.grad = theirs.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
        assert_close([ours], [theirs])


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_sparse_steps_after_a_parameter_changes_layout(layout):
    ours = torch.randn(4, 3, 2, 5, requires_grad=True)
    theirs = ours.detach().clone().requires_grad_()
    optimizers = [optim.Adam([ours], 0.1), torch.optim.SparseAdam([theirs], 0.1)]
    for change in (torch.clone, layout, layout):
        ours.data = change(ours.data)
        ours.grad = theirs.grad = torch.randn_like(theirs).to_sparse(1)
        for optimizer in optimizers:
            optimizer.step()
    assert_close([ours], [theirs])


def test_a_state_of_another_shape_is_refused_as_by_torch():
    weight = torch.ones(6, 4, requires_grad=True)
    optimizer = optim.Adam([weight])
    weight.grad = torch.ones_like(weight)
    optimizer.step()
    weight.data = torch.ones(3, 4)
    weight.grad = torch.ones_like(weight)
    with pytest.raises(RuntimeError, match="must match the size"):
        optimizer.step()


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("name", ["Adam", "Adagrad", "RMSprop"])
def test_float16_parameters_follow_float32_ones(name, is_sparse, backend):
    """The squares of these gradients vanish in float16. Each step goes on from a loaded state."""
    half = torch.zeros(6, 4, dtype=torch.float16, device=backend.device, requires_grad=True)
    full = half.detach().float().requires_grad_()
    optimizers = [getattr(optim, name)([weight], 0.01) for weight in (half, full)]
    rows = torch.arange(6, device=backend.device)[None]
    for scale in (1e-4, 1e-6, 0):
        grad = (scale * torch.randn(6, 4)).to(half)
        for weight, optimizer in zip((half, full), optimizers, strict=True):
            as_sparse = torch.sparse_coo_tensor(rows, grad.to(weight), check_invariants=True)
            weight.grad = as_sparse if is_sparse else grad.to(weight)
            optimizer.step()
            optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    assert error(half, full) < 2 * torch.finfo(torch.float16).eps
    assert list(optimizers[0].state) == optimizers[0].param_groups[0]["params"] == [half]


@pytest.mark.parametrize(
    ("first", "second"),
    [(torch.optim.SparseAdam, optim.Adam), (optim.Adam, torch.optim.SparseAdam)],
)
def test_training_goes_on_from_the_state_of_sparse_adam_and_back(first, second):
    moved = torch.randn(6, 4, requires_grad=True)
    stayed = moved.detach().clone().requires_grad_()
    optimizers = [first([weight], 0.1, (0.8, 0.9)) for weight in (moved, stayed)]
    for step in range(4):
        if step == 2:
            state, optimizers[0] = optimizers[0].state_dict(), second([moved])
            optimizers[0].load_state_dict(state)
        moved.grad = stayed.grad = torch.randn(6, 4).to_sparse(1)
        for optimizer in optimizers:
            optimizer.step()
    assert_close([moved], [stayed])


@needs_gpu
def test_cuda_steps_are_counted_where_each_kind_of_gradient_needs_them():
    """torch's fused kernel reads the count on the GPU, and the row update reads it on the CPU."""
    table = torch.nn.Embedding(4, 2, device="cuda")
    optimizer = optim.Adam(table.parameters())
    for count, sparse in enumerate([True, True, False, True], 1):
        table.sparse = sparse
        optimizer.zero_grad()
        table(torch.tensor([1], device="cuda")).sum().backward()
        optimizer.step()
        step = optimizer.state[table.weight]["step"]
        assert (step.item(), step.is_cpu) == (count, sparse)
        if count == 1:
            optimizer.load_state_dict(optimizer.state_dict())

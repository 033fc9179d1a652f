"""`accelerate` against the real libraries."""

import copy
import io

import pytest
import torch
from torch.utils._pytree import tree_leaves

from fastrec import accelerate
from fastrec.data.synthetic import synthetic_clicks
from tests.compare import assert_close
from tests.ops.test_integration import Calls
from tests.peers.layers import layers, needs_torchrec
from tests.peers.models import MODELS, Setting, build

LAYERS = layers(fields=6, dim=5)
every_layer = pytest.mark.parametrize(
    ("make", "inputs"), LAYERS.values(), ids=map(" ".join, LAYERS)
)


def pair_of(make):
    original = make()
    fast = copy.deepcopy(original)
    assert len(accelerate(fast).replaced) == 1
    return original, fast


def results(layer, arguments):
    out = layer(*arguments)
    wanted = [x for x in (*tree_leaves(arguments), *layer.parameters()) if x.requires_grad]
    grad = torch.randn(out.shape, generator=torch.Generator().manual_seed(1))
    return [out, *torch.autograd.grad(out, wanted, grad)]


@every_layer
@pytest.mark.parametrize("batch", [1, 33])
def test_outputs_and_gradients_come_from_a_kernel_and_match(make, inputs, batch, no_formula):
    (original, fast), arguments = pair_of(make), inputs(batch)
    with Calls() as calls:
        found = results(fast, arguments)
    assert any(name.startswith("fastrec::") for name in calls.results)
    assert_close(found, results(original, arguments))


@every_layer
def test_autocast_gives_the_originals_dtype(make, inputs):
    (original, fast), arguments = pair_of(make), inputs(4)
    with torch.autocast("cpu", torch.bfloat16):
        assert fast(*arguments).dtype == original(*arguments).dtype


@every_layer
def test_checkpoints_load_in_both_directions(make, inputs):
    (original, fast), arguments = pair_of(make), inputs(3)
    for source, target in ((make(), fast), (fast, original)):
        torch.save(source.state_dict(), file := io.BytesIO())
        target.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
        assert_close([target(*arguments)], [source(*arguments)])


@pytest.mark.parametrize("name", MODELS)
def test_each_librarys_own_training_gives_the_same_losses(name, tmp_path):
    data = synthetic_clicks(1400, 6)
    ids, labels = data.train.inputs[0], data.train.targets
    setting = Setting(ids, labels, data.sizes, 8, [32, 16], 128, tmp_path)
    (_, slow_epoch), (model, fast_epoch) = build(name, setting), build(name, setting)
    assert accelerate(model).replaced  # its optimizer exists already
    expected = [slow_epoch() for _ in range(3)]
    assert [fast_epoch() for _ in range(3)] == pytest.approx(expected, rel=1e-3)
    assert expected[-1] < expected[0]


@needs_torchrec
def test_torchrecs_other_factorization_machine_is_left():
    from torchrec.modules.deepfm import FactorizationMachine

    report = accelerate(FactorizationMachine())
    assert not report.replaced
    assert "formula" in report.left[0].note


@needs_torchrec
def test_torchrec_can_still_trace_its_interaction():
    from torchrec.fx import symbolic_trace

    make, inputs = LAYERS["TorchRec", "InteractionArch"]
    (original, fast), arguments = pair_of(make), inputs(3)
    assert_close([symbolic_trace(fast)(*arguments)], [original(*arguments)])

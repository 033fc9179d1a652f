"""Models with fastrec layers export to ONNX as standard operators."""

import copy
import io

import onnxruntime
import pytest
import torch
from torch.utils._pytree import tree_leaves

import fastrec
from fastrec.models import PNN, DeepCoNN
from tests.compare import assert_close
from tests.peers.layers import layers
from tests.stored import samples


def ids(batch):
    return (torch.randint(5, (batch, 3)),)


def texts(batch):
    return *torch.randint(20, (2, batch, 9)), *torch.randint(10, (2, batch))


def deepconn():
    model = DeepCoNN(torch.randn(20, 6), filters=8, latent=4)
    torch.nn.init.normal_(model.linear)
    return model


def accelerated(library, name):
    make, inputs = layers(4, 3)[library, name]
    return lambda: (fastrec.accelerate(layer := make()), layer)[1], inputs


MODELS = {
    **{
        x: (lambda x=x: PNN([5] * 3, 4, [8, 8], product=x), ids) for x in ("both", "pair", "kernel")
    },
    "deepconn": (deepconn, texts),
    "fm": accelerated("torchfm", "FactorizationMachine"),
    "vector kernel": accelerated("torchfm", "OuterProductNetwork, vec"),
    "pair_product": accelerated("FuxiCTR", "elementwise_product"),
    "ffm": accelerated("torch-rechub", "FFM"),
}


@pytest.mark.parametrize(("make", "inputs"), MODELS.values(), ids=MODELS)
def test_onnxruntime_gives_the_same_scores_at_another_batch_size(make, inputs):
    model, example = make().eval(), tuple(x.detach().clone() for x in inputs(4))
    shapes = torch.export.ShapesCollection()
    for x in example:
        shapes[x] = {0: torch.export.Dim.DYNAMIC}
    program = torch.export.export(model, example, dynamic_shapes=shapes)
    proto = torch.onnx.export(program, verbose=False).model_proto
    assert {node.domain for node in proto.graph.node} == {""}
    session, given = onnxruntime.InferenceSession(proto.SerializeToString()), inputs(7)
    feed = {i.name: x.detach().numpy() for i, x in zip(session.get_inputs(), given, strict=True)}
    assert_close([torch.from_numpy(session.run(None, feed)[0])], [model(*given)])


def through_torchscript_exporter(model, inputs):
    tensors = [x.detach().numpy() for x in tree_leaves(inputs) if x is not None]
    named = {f"input{index}": x for index, x in enumerate(tensors)}
    torch.onnx.export(model, inputs, file := io.BytesIO(), input_names=list(named), dynamo=False)
    session = onnxruntime.InferenceSession(file.getvalue())
    feed = {i.name: named[i.name] for i in session.get_inputs()}  # unused inputs are dropped
    return torch.from_numpy(session.run(None, feed)[0])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [x for x in samples.modules() if x != "DeepCoNN tfidf"])
def test_every_layer_and_model_goes_through_the_torchscript_exporter(name):
    module, inputs = samples.modules()[name]
    for weight in module.eval().parameters():
        torch.nn.init.normal_(weight)
    expected = module(*inputs).detach()
    found = through_torchscript_exporter(module, inputs)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)


def scripted(layer, inputs):
    return torch.jit.script(layer)(*inputs)


def traced(layer, inputs):
    return torch.jit.trace(layer, inputs)(*inputs)


CONVERTERS = [
    pytest.param(scripted, id="script", marks=pytest.mark.torchscript),
    pytest.param(traced, id="trace", marks=pytest.mark.torchscript),
    pytest.param(through_torchscript_exporter, id="onnx"),
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("convert", CONVERTERS)
@pytest.mark.parametrize("name", layers(4, 3), ids=" ".join)
def test_what_converted_before_accelerate_still_does(name, convert):
    make, inputs = layers(4, 3)[name]
    original, arguments = make().eval(), inputs(4)
    fastrec.accelerate(fast := copy.deepcopy(original))
    try:
        expected = convert(original, arguments)
    except Exception:
        pytest.skip("the library's own layer does not convert")
    assert_close([convert(fast, arguments)], [expected])

"""Models with fastrec layers export to ONNX as standard operators."""

import onnxruntime
import pytest
import torch

import fastrec
from fastrec.models import PNN, DeepCoNN
from tests.compare import assert_close
from tests.peers.layers import layers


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

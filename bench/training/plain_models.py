"""fastrec's models in the fastest plain PyTorch found, on copies of the same weights."""

import copy

import torch
from torch import nn
from torch.nn.functional import dropout, embedding, linear

from bench.synthetic import clicks
from fastrec import models
from fastrec.bench.compare import compile_contender
from fastrec.bench.workloads import ffm, fm, fm_dense, ipnn, opnn, pair_inner, pair_kernel


class PlainClickModel(nn.Module):
    """A PNN, DeepFM, FM or FFM with sparse `embedding` look-ups, which are never compiled.

    `linear` computes every large matrix product.
    """

    def __init__(self, model, compiled=False, linear=linear):
        super().__init__()
        self.linear = linear
        self.model = copy.deepcopy(model)
        table = model.embedding
        self.offsets = clicks.offsets(table.sizes).to(table.weight.device)
        if compiled:
            self.score = compile_contender(self.score)

    def tables(self):
        return [x.weight for x in self.model.children() if hasattr(x, "offsets")]

    def forward(self, ids):
        rows = ids + self.offsets
        return self.score(*(embedding(rows, x, sparse=True) for x in self.tables()))

    def score(self, f, linear_weights=None):
        model = self.model
        if isinstance(model, models.PNN):
            return self.mlp(self.activate(self.first_layer(f), model.product))
        logits = model.bias + linear_weights.sum((1, 2))
        if isinstance(model, models.FFM):
            return logits + ffm.selected(f.unflatten(2, (f.shape[1], -1)))
        logits = logits + fm.squares(f)
        return logits + self.mlp(f.flatten(1)) if isinstance(model, models.DeepFM) else logits

    def first_layer(self, f):
        """Computes PNN's product layer, before its activation."""
        layer = self.model.product
        total = self.linear(f.flatten(1), layer.weight.flatten(1), layer.bias)
        if layer.product == "pair":
            return self.add_product(total, pair_inner.bmm(f), layer.pair_weight)
        if layer.product == "kernel":
            pairs = pair_kernel.batch_last(f, layer.pairs.kernel)
            return self.add_product(total, pairs, layer.pair_weight)
        if "inner" in layer.products:
            total = total + ipnn.gram(f, layer.products["inner"].theta, self.linear)
        if "outer" in layer.products:
            total = total + opnn.triangle(f, layer.products["outer"].weight, self.linear)
        return total

    def add_product(self, total, x, weight):
        return total.addmm(x, weight.T) if self.linear is linear else total + self.linear(x, weight)

    def activate(self, x, layer):
        if layer.activation.norm is not None:
            x = layer.activation.norm(x)
        return dropout(x.relu_(), layer.activation.p, self.training)

    def mlp(self, x):
        *hidden, last = self.model.mlp.layers
        for layer in hidden:
            x = self.activate(self.linear(x, layer.weight, layer.bias), layer)
        return last(x).squeeze(1)

    def optimizers(self, rate):
        tables = self.tables()
        dense = [p for p in self.parameters() if all(p is not x for x in tables)]
        return [torch.optim.SparseAdam(tables, rate), torch.optim.Adam(dense, rate, fused=True)]


def plain_deepconn(model, encode):
    """Copies a DeepCoNN, so that its towers call `encode(tokens, lengths, table, weight, bias)`."""
    model = copy.deepcopy(model)
    for tower in model.towers.values():
        tower.encoder.forward = _with_weights(encode, tower.encoder)
    model.fm.forward = lambda z: fm_dense.matrix_vector(z, model.fm.v)
    return model


def _with_weights(encode, encoder):
    [conv] = encoder.convolutions
    table, weight, bias = encoder.embedding.weight, conv.weight, conv.bias
    return lambda tokens, lengths: encode(tokens, lengths, table, weight, bias)


def without_lengths(formula):
    """Adapts a rival of `text_cnn` to `plain_deepconn`, for texts that all fill their rows."""
    return lambda tokens, lengths, table, weight, bias: formula(tokens, table, weight, bias)

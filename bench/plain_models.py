"""fastrec's models in the fastest plain PyTorch found, on copies of the same weights."""

import copy

import torch
from torch import nn
from torch.nn.functional import dropout, embedding, linear

from bench import clicks
from fastrec import models
from fastrec.bench import baselines


class Plain(nn.Module):
    def __init__(self, model, compiled):
        super().__init__()
        self.model = copy.deepcopy(model)
        table = model.embedding
        self.offsets = clicks.offsets(table.sizes).to(table.weight.device)
        self.score = torch.compile(self.score, dynamic=False) if compiled else self.score

    def tables(self):
        return [x.weight for x in self.model.children() if hasattr(x, "offsets")]

    def forward(self, ids):
        rows = ids + self.offsets
        return self.score(*(embedding(rows, x, sparse=True) for x in self.tables()))

    def score(self, f, weights=None):
        model = self.model
        if isinstance(model, models.PNN):
            return self.mlp(self.activate(self.first_layer(f), model.product))
        single = model.bias + weights.sum((1, 2))
        if isinstance(model, models.FFM):
            return single + baselines.ffm_selected(f.unflatten(2, (f.shape[1], -1)))
        single = single + baselines.fm_squares(f)
        return single + self.mlp(f.flatten(1)) if isinstance(model, models.DeepFM) else single

    def first_layer(self, f):
        layer = self.model.product
        total = linear(f.flatten(1), layer.weight.flatten(1), layer.bias)
        if layer.product == "pair":
            return total.addmm(baselines.pair_inner_bmm(f), layer.pair_weight.T)
        if layer.product == "kernel":
            pairs = baselines.pair_kernel_batch_last(f, layer.pairs.kernel)
            return total.addmm(pairs, layer.pair_weight.T)
        if "inner" in layer.products:
            total = total + baselines.ipnn_gram(f, layer.products["inner"].theta)
        if "outer" in layer.products:
            total = total + baselines.opnn_triangle(f, layer.products["outer"].weight)
        return total

    def activate(self, x, layer):
        return dropout(x.relu_(), layer.activation.p, self.training)

    def mlp(self, x):
        *hidden, last = self.model.mlp.layers
        for layer in hidden:
            x = self.activate(linear(x, layer.weight, layer.bias), layer)
        return last(x).squeeze(1)

    def optimizers(self, rate):
        tables = self.tables()
        dense = [p for p in self.parameters() if all(p is not x for x in tables)]
        return [torch.optim.SparseAdam(tables, rate), torch.optim.Adam(dense, rate, fused=True)]


def in_plain_pytorch(model, encode):
    """A DeepCoNN whose towers call `encode(tokens, lengths, table, weight, bias)`."""
    model = copy.deepcopy(model)
    for tower in model.towers.values():
        table, [conv] = tower.encoder.embedding.weight, tower.encoder.convolutions
        tower.encoder.forward = lambda *x, w=(table, conv.weight, conv.bias): encode(*x, *w)
    model.fm.forward = lambda z: baselines.fm_dense_matrix_vector(z, model.fm.v)
    return model

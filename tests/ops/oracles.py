"""The definitions as literal loops over pairs, sharing nothing with the reference formulas."""

import itertools

import torch


def ipnn(f, theta, squared):
    total = 0
    for i, j in itertools.product(range(f.shape[1]), repeat=2):
        total = total + (f[:, i] * f[:, j]).sum(1)[:, None] * theta[:, i] * theta[:, j]
    return total if squared else total.sqrt()


def opnn(f, weight):
    total = 0
    for i, j in itertools.product(range(f.shape[1]), repeat=2):
        outer = f[:, i, :, None] * f[:, j, None, :]
        total = total + (outer[:, None] * weight).sum((2, 3))
    return total


def fm(f, reduce):
    total = sum(f[:, i] * f[:, j] for i, j in itertools.combinations(range(f.shape[1]), 2))
    return total.sum(1) if reduce else total


def fm_dense(z, v):
    pairs = itertools.combinations(range(z.shape[1]), 2)
    return sum((v[i] * v[j]).sum() * z[:, i] * z[:, j] for i, j in pairs)


def text_cnn(tokens, table, weight, bias, padding):
    taps, results = weight.shape[2], []
    for text, f in itertools.product(tokens.tolist(), range(len(weight))):
        words = dict(enumerate(text, padding))  # by position; elsewhere lie zero vectors
        nothing = table.new_zeros(())
        scores = [
            sum(
                (weight[f, :, t] @ table[words[p + t]] for t in range(taps) if p + t in words),
                nothing,
            )
            for p in range(max(len(text) + 2 * padding - taps + 1, 1))
        ]
        best = scores[torch.stack(scores).argmax()] + bias[f]
        results.append(nothing if best <= 0 else best)
    return torch.stack(results).view(len(tokens), len(weight))


def _each_pair(f, term):
    pairs = itertools.combinations(range(f.shape[1]), 2)
    return torch.stack([term(p, i, j) for p, (i, j) in enumerate(pairs)], 1)


def pair_product(f):
    return _each_pair(f, lambda _, i, j: f[:, i] * f[:, j])


def pair_inner(f):
    return pair_product(f).sum(2)


def pair_kernel(f, kernel):
    def term(p, i, j):
        matrix = kernel[:, p] if kernel.dim() == 3 else kernel[p].expand(f.shape[2]).diag()
        return (f[:, j, :, None] * matrix * f[:, i, None, :]).sum((1, 2))

    return _each_pair(f, term)


def ffm(f, reduce):
    products = _each_pair(f, lambda _, i, j: f[:, i, j] * f[:, j, i])
    return {"all": products.sum((1, 2)), "dim": products.sum(2), "none": products}[reduce]


def linear(x, weight):
    return (x[:, None, :] * weight).sum(2)

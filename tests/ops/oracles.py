"""The definitions as literal loops over pairs, sharing nothing with the reference formulas."""

import itertools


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

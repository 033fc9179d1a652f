"""Small kernels with one fault each, beside their mended twins.

Run as a module, it prints as JSON what the checks say of each.
"""

import json
import sys
from functools import partial
from unittest import mock

import torch
import triton
import triton.language as tl
from triton.runtime.jit import JITFunction

from fastrec import ops
from fastrec.ops._triton.launcher import launch
from tests.gpu.offline.cases import Case
from tests.gpu.offline.targets import TARGETS, pretend
from tests.gpu.offline.worker import run

SIDE = tl.constexpr(64)


@triton.jit
def _square():
    return tl.arange(0, SIDE)[:, None] * SIDE + tl.arange(0, SIDE)[None, :]


@triton.jit
def two_products_kernel(a, b, out, steps, SHARED: tl.constexpr):
    first, second = tl.zeros((SIDE, SIDE), tl.float32), tl.zeros((SIDE, SIDE), tl.float32)
    for step in range(steps):
        x, y = tl.load(a + step * SIDE + _square()), tl.load(b + step * SIDE + _square())
        first = tl.dot(x, y, first)
        if SHARED:
            first = tl.dot(y, x, first)
        else:
            second = tl.dot(y, x, second)
    tl.store(out + _square(), first + second)


@triton.jit
def computed_operand_kernel(a, b, out, steps):
    acc = tl.zeros((SIDE, SIDE), tl.float32)
    for step in range(steps):
        x, y = tl.load(a + step * SIDE + _square()), tl.load(b + step * SIDE + _square())
        acc = tl.dot(x * x, y, acc)  # Arithmetic puts the first operand in registers.
    tl.store(out + _square(), acc)


@triton.jit
def float32_product_kernel(a, out, PRECISION: tl.constexpr):
    offsets = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    x = tl.load(a + offsets)
    tl.store(out + offsets, tl.dot(x, x, input_precision=PRECISION))


@triton.jit
def gather_kernel(table, rows, out, stride, STRIDE: tl.constexpr):
    r, m = tl.arange(0, SIDE)[:, None], tl.arange(0, 16)[None, :]
    offsets = tl.load(rows + r) * (stride if STRIDE is None else STRIDE) + m
    tl.store(out + r * 16 + m, tl.load(table + offsets, m < 12))


def multiply(kernel, **constants):
    half = torch.empty(0, dtype=torch.bfloat16)
    launch(kernel, 1, half, half, torch.empty(0), 5, **constants)


def multiply_float32(precision):
    launch(float32_product_kernel, 1, torch.empty(0), torch.empty(0), PRECISION=precision)


def gather(stride, constant):
    rows = torch.empty(0, dtype=torch.int64)
    launch(gather_kernel, 1, torch.empty(0), rows, torch.empty(0), stride, STRIDE=constant)


def fm_without_a_compiler():
    with mock.patch.object(JITFunction, "warmup", side_effect=RuntimeError("ptxas failed")):
        ops.fm(torch.ones(2, 3, 4))


def main():
    target = TARGETS["sm_90"]
    pretend(target)
    one_stage = partial(multiply, computed_operand_kernel, num_stages=1)
    calls = {
        "one accumulator": partial(multiply, two_products_kernel, SHARED=True),
        "two accumulators": partial(multiply, two_products_kernel, SHARED=False),
        "three stages": partial(multiply, computed_operand_kernel, num_stages=3),
        "one stage": one_stage,
        "tf32": partial(multiply_float32, "tf32"),
        "ieee": partial(multiply_float32, "ieee"),
        "no build": fm_without_a_compiler,
    }
    cases = [Case("", name, call) for name, call in calls.items()]
    cases += [
        Case("", "run-time stride", partial(gather, 12, None), vectorised=True),
        Case("", "constant stride", partial(gather, 12, 12), vectorised=True),
        Case("", "specialised", partial(gather, 12, 12), (("16", partial(gather, 16, 12)),)),
    ]
    found = {case.name: run(target, [case]).failures for case in cases}
    small_card = target._replace(shared_limit=1024)
    found["small card"] = run(small_card, [Case("", "small card", one_stage)]).failures
    old_card = TARGETS["sm_75"]
    found["old card"] = run(old_card, [Case("", "old card", one_stage)]).failures
    json.dump(found, sys.stdout)


if __name__ == "__main__":
    main()

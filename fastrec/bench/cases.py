"""The table of what is measured: each operation's contenders, and the shapes."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fastrec import ops
from fastrec.bench import baselines as plain
from fastrec.bench import texts
from fastrec.bench.baselines import Formula


@dataclass(frozen=True)
class Workload:
    ours: Formula
    formulas: tuple[Formula, ...]  # the usual code first
    axes: str  # one letter for each size of a case
    inputs: tuple[str, ...]  # each input's axes
    multiply_adds: Callable[..., float]  # for one row, forward, by the cheapest method known
    gpu_formulas: tuple[Formula, ...] = ()  # further ones, that can only win on a GPU


def _with_sizes(lookup: Formula) -> Formula:
    def ours(ids: Tensor, table: Tensor) -> Tensor:
        fields = ids.shape[1]
        return lookup(ids, table, (table.shape[0] // fields,) * fields)

    return ours


WORKLOADS = {
    "ipnn": Workload(
        ops.ipnn,
        (plain.ipnn_einsum, plain.ipnn_one_product, plain.ipnn_gram),
        "BNMD",
        ("BNM", "DN"),
        lambda n, m, d: min(n * m * d, n * (n + 1) / 2 * (d + m)),
        (plain.ipnn_whole_gram,),
    ),
    "opnn": Workload(
        ops.opnn,
        (plain.opnn_einsum, plain.opnn_flat, plain.opnn_triangle),
        "BNMD",
        ("BNM", "DMM"),
        lambda n, m, d: m * (m + 1) / 2 * d,
    ),
    "fm": Workload(ops.fm, (plain.fm_squares,), "BNM", ("BNM",), lambda n, m: n * m),
    "fm_dense": Workload(
        ops.fm_dense,
        (plain.fm_dense_two_products, plain.fm_dense_one_product, plain.fm_dense_matrix_vector),
        "Bnk",
        ("Bn", "nk"),
        lambda n, k: n * k,
    ),
    "text_cnn": Workload(
        ops.text_cnn,
        (plain.text_cnn_conv1d, plain.text_cnn_conv2d, plain.text_cnn_projected),
        "BLCFT",
        ("VC", "FCT", "F"),
        lambda length, c, f, t: f * t * (length + c),  # the projections depend on the text
        (plain.text_cnn_whole_table,),
    ),
    "pair_inner": Workload(
        ops.pair_inner,
        (plain.pair_inner_indexed, plain.pair_inner_bmm),
        "BNM",
        ("BNM",),
        lambda n, m: n * (n - 1) / 2 * m,
    ),
    "pair_kernel": Workload(
        ops.pair_kernel,
        (plain.pair_kernel_broadcast, plain.pair_kernel_einsum, plain.pair_kernel_batch_last),
        "BNM",
        ("BNM", "MPM"),
        lambda n, m: n * (n - 1) / 2 * m * (m + 1),
    ),
    "ffm": Workload(
        ops.ffm,
        (plain.ffm_indexed, plain.ffm_selected, plain.ffm_masked),
        "BNM",
        ("BNNM",),
        lambda n, m: n * (n - 1) / 2 * m,
    ),
    "pair_product": Workload(
        ops.pair_product,
        (plain.pair_product_selected,),
        "BNM",
        ("BNM",),
        lambda n, m: n * (n - 1) / 2 * m,
    ),
    "relu_dropout": Workload(
        ops.relu_dropout, (plain.relu_dropout_plain,), "BD", ("BD", "D"), lambda d: d
    ),
    # Each field has V ids. The table has R rows, and for FFM W columns; its gradient is dense.
    "lookup": Workload(
        _with_sizes(ops.lookup), (plain.lookup_embedding,), "BNMV", ("RM",), lambda n, m, v: n * m
    ),
    "lookup_fm": Workload(
        _with_sizes(ops.lookup_fm),
        (plain.lookup_fm_squares,),
        "BNMV",
        ("RM",),
        lambda n, m, v: n * m,
    ),
    "lookup_ffm": Workload(
        _with_sizes(ops.lookup_ffm),
        (plain.lookup_ffm_selected,),
        "BNMV",
        ("RW",),
        lambda n, m, v: n * (n - 1) / 2 * m,
    ),
}


@dataclass(frozen=True)
class Case:
    op: str
    sizes: tuple[int, ...]
    trained_table: bool = False  # text_cnn only, as is the next
    all_different: bool = False

    @property
    def workload(self) -> Workload:
        return WORKLOADS[self.op]

    def __str__(self) -> str:
        sizes = zip(self.workload.axes, self.sizes, strict=True)
        name = " ".join([self.op, *(f"{axis}={size}" for axis, size in sizes)])
        if self.op != "text_cnn":
            return name
        words = "all tokens differ" if self.all_different else texts.source()
        return f"{name}, {'trained' if self.trained_table else 'frozen'}, {words}"

    def make_inputs(self, device: str, dtype: torch.dtype) -> list[Tensor]:
        """Seeded random inputs that require gradients."""
        size = dict(zip(self.workload.axes, self.sizes, strict=True))
        size["P"] = math.comb(size.get("N", 0), 2)
        generator = torch.Generator(device).manual_seed(0)
        if self.op == "text_cnn":
            tokens, size["V"] = texts.make(size["B"], size["L"], self.all_different)
        if looks_up := self.op.startswith("lookup"):
            size |= {"R": size["N"] * size["V"], "W": size["N"] * size["M"]}
        inputs = [
            torch.randn([size[axis] for axis in axes], generator=generator, device=device)
            .to(dtype)
            .requires_grad_()
            for axes in self.workload.inputs
        ]
        if self.op == "text_cnn":
            return [tokens.to(device), inputs[0].requires_grad_(self.trained_table), *inputs[1:]]
        if looks_up:
            shape = size["B"], size["N"]
            return [torch.randint(size["V"], shape, generator=generator, device=device), *inputs]
        return inputs

    def multiply_adds(self, backward: bool) -> float:
        batch, *rest = self.sizes
        return batch * self.workload.multiply_adds(*rest) * (3 if backward else 1)


HEADLINE = [
    Case("ipnn", (4096, 39, 16, 400)),
    Case("ipnn", (1024, 22, 64, 256)),
    Case("opnn", (4096, 39, 16, 400)),
    Case("fm", (4096, 39, 16)),
    Case("fm_dense", (4096, 256, 32)),
    Case("text_cnn", (128, 500, 300, 100, 3)),
    Case("text_cnn", (128, 500, 300, 100, 3), trained_table=True),
    Case("pair_inner", (4096, 39, 10)),
    Case("pair_kernel", (1024, 39, 10)),
    Case("ffm", (1024, 39, 4)),
    Case("lookup", (4096, 39, 16, 5000)),
]

# Sizes that fill no vector or tile evenly, and small batches.
NEIGHBOURS = [
    Case("ipnn", (4001, 37, 10, 389)),
    Case("ipnn", (999, 23, 61, 250)),
    Case("ipnn", (32, 26, 16, 128)),
    Case("opnn", (4001, 37, 17, 389)),
    Case("opnn", (32, 26, 16, 128)),
    Case("fm", (4001, 37, 10)),
    Case("fm", (32, 26, 16)),
    Case("fm_dense", (4001, 251, 30)),
    Case("fm_dense", (32, 100, 8)),
    Case("text_cnn", (128, 500, 300, 100, 3), all_different=True),
    Case("text_cnn", (61, 333, 101, 77, 5)),
    Case("text_cnn", (1, 50, 300, 100, 3)),
    Case("pair_inner", (2001, 27, 64)),
    Case("pair_kernel", (501, 23, 17)),
    Case("ffm", (2001, 23, 10)),
]

GPU_NEIGHBOURS = [
    Case("ipnn", (30001, 37, 10, 389)),
    Case("ipnn", (9999, 23, 61, 250)),
    Case("ipnn", (10001, 150, 4, 130)),
    Case("opnn", (30001, 37, 17, 389)),
    Case("opnn", (10001, 20, 64, 128)),
    Case("fm", (60001, 37, 10)),
    Case("fm", (10001, 150, 70)),
    Case("fm_dense", (60001, 251, 30)),
    Case("fm_dense", (20001, 1000, 130)),
    Case("text_cnn", (512, 500, 300, 100, 3), all_different=True),
    Case("text_cnn", (256, 500, 300, 100, 3), trained_table=True, all_different=True),
    Case("text_cnn", (611, 333, 101, 77, 5), trained_table=True),
    Case("pair_inner", (20001, 27, 128)),
    Case("pair_inner", (5001, 130, 8)),
    Case("pair_kernel", (5001, 23, 17)),
    Case("pair_kernel", (2001, 12, 70)),
    Case("ffm", (20001, 23, 10)),
]


def gpu_batches(case: Case) -> list[Case]:
    """A case at a GPU's small, middle and large batch."""
    if case.op == "text_cnn":
        batches = 16, 128, 1024
    else:  # those with a small batch on the CPU have rivals that take gigabytes
        batches = 128, 4096, 65536 if case.sizes[0] >= 4096 else 16384
    return [replace(case, sizes=(batch, *case.sizes[1:])) for batch in batches]

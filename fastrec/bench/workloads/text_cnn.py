"""DeepCoNN's text encoder: look-up, convolution, ReLU and the maximum over positions."""

import itertools

import torch
from torch import Tensor
from torch.nn import functional

from fastrec import ops
from fastrec.bench import texts
from fastrec.bench.workload import (
    BATCH,
    Axis,
    Benchmark,
    Choice,
    Contract,
    Cost,
    Variant,
    Workload,
    random_inputs,
)
from fastrec.bench.workloads._products import Linear, on_onednn

PARAMETERS = {"table": "VC", "weight": "FCT", "bias": "F"}  # V is the size of the vocabulary


def oracle(tokens: Tensor, table: Tensor, weight: Tensor, bias: Tensor, padding: int) -> Tensor:
    taps, results = weight.shape[2], []
    for text, f in itertools.product(tokens.tolist(), range(len(weight))):
        words = dict(enumerate(text, padding))  # by position; the other positions are zero vectors
        zero = table.new_zeros(())
        scores = [
            sum(
                (weight[f, :, t] @ table[words[p + t]] for t in range(taps) if p + t in words),
                zero,
            )
            for p in range(max(len(text) + 2 * padding - taps + 1, 1))
        ]
        best = scores[torch.stack(scores).argmax()] + bias[f]
        results.append(zero if best <= 0 else best)
    return torch.stack(results).view(len(tokens), len(weight))


def conv1d(tokens: Tensor, table: Tensor, weight: Tensor, bias: Tensor, padding: int = 0) -> Tensor:
    vectors = functional.embedding(tokens, table).mT
    return functional.conv1d(vectors, weight, bias, padding=padding).relu().max(2).values


def window_scores(tokens: Tensor, table: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Returns `[B, windows, F]`. It convolves channels last, so the vectors are not copied."""
    vectors = functional.embedding(tokens, table)[:, None].permute(0, 3, 1, 2)
    filters = weight[:, :, None].contiguous(memory_format=torch.channels_last)
    return functional.conv2d(vectors, filters, bias)[:, :, 0].mT


def conv2d(tokens: Tensor, table: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return window_scores(tokens, table, weight, bias).max(1).values.relu()


def projected(
    tokens: Tensor, table: Tensor, weight: Tensor, bias: Tensor, linear: Linear = functional.linear
) -> Tensor:
    """Borrows fastrec's method: no convolution, and each distinct word is projected once."""
    words, inverse = torch.compiler.disable(torch.unique)(tokens, return_inverse=True)
    taps = weight.shape[2]
    projections = linear(functional.embedding(words, table), weight.permute(2, 0, 1).flatten(0, 1))
    windows = inverse.unfold(1, taps, 1) * taps + torch.arange(taps, device=tokens.device)
    rows = projections.reshape(len(words) * taps, len(weight))
    with torch.no_grad():
        sums = functional.embedding_bag(windows.flatten(0, 1), rows, mode="sum")
        best, argmax = sums.unflatten(0, (len(tokens), -1)).max(1)
    if rows.requires_grad:
        winners = windows.gather(1, argmax[:, :, None].expand(-1, -1, taps))
        best = rows.gather(0, winners.mT.flatten(0, 1)).unflatten(0, (-1, taps)).sum(1)
    return (best + bias).relu()


def whole_table(tokens: Tensor, table: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Projects every word, in the texts or not, so that the host never waits for the GPU."""
    taps, projections = weight.shape[2], table @ weight.permute(2, 1, 0)
    windows = tokens.unfold(1, taps, 1)
    with torch.no_grad():
        sums = sum((projections[t][windows[:, :, t]] for t in range(taps)), bias.new_zeros(()))
        best, argmax = sums.max(1)
    if projections.requires_grad:
        winners = windows.gather(1, argmax[:, :, None].expand(-1, -1, taps))
        best = projections.gather(1, winners.permute(2, 0, 1)).sum(0)
    return (best + bias).relu()


def contract_inputs(B: int, L: int, padding: int, **sizes: int) -> list[Tensor]:
    tokens = torch.randint(sizes["V"], (B, L))
    table, weight, bias = random_inputs(PARAMETERS, **sizes)
    return [tokens, table, weight, bias + 1]  # so that most results pass the ReLU


def benchmark_inputs(B: int, L: int, table: str, tokens: str, **sizes: int) -> list[Tensor]:
    ids, words = texts.make_tokens(B, L, distinct=tokens == "distinct")
    vectors, weight, bias = random_inputs(PARAMETERS, V=words, **sizes)
    return [ids, vectors.requires_grad_(table == "trained"), weight, bias]


def describe_choices(table: str, tokens: str) -> str:
    return f"{table}, {'all tokens differ' if tokens == 'distinct' else texts.source()}"


WORKLOAD = Workload(
    name="text_cnn",
    function=ops.text_cnn,
    axes={
        "B": BATCH,
        "L": Axis("tokens in a text", (8, 1000), minimum="T"),
        "C": Axis("size of a word vector", (8, 512)),
        "F": Axis("filters", (1, 512)),
        "T": Axis("tokens in a window", (1, 5)),
    },
    inputs={"tokens": "BL", **PARAMETERS},
    has_argmax=True,
    contract=Contract(
        oracle=oracle,
        eager=conv1d,
        axes="BLVCFT",
        small=(5, 6, 19, 3, 4, 2),
        awkward=((7, 13, 29, 10, 17, 3), (2, 70, 500, 33, 5, 1), (2, 3, 7, 131, 67, 5)),
        large=((33, 200, 900, 150, 100, 3), (300, 90, 90000, 5, 130, 4)),
        variants=(Variant({"padding": 0}), Variant({"padding": 2})),
        never_zero="VT",
        bfloat16_products=((9, 41, 200, 37, 21, 3),),
        make_inputs=contract_inputs,
        operator_arguments=lambda *inputs, padding: (*inputs, None, padding, padding, None),
    ),
    benchmark=Benchmark(
        rivals={"conv1d": conv1d, "conv2d": conv2d, "projected": projected},
        cpu_rivals={"projected, oneDNN": on_onednn(projected)},
        # This leaves out the projections, whose number depends on the text.
        multiply_adds=lambda B, L, C, F, T: B * F * T * (L + C),
        plain_cost=lambda B, L, C, F, T: Cost(
            values=B * L * max(C, F), multiply_adds=B * L * C * F * T
        ),
        headline=("B=128 L=500 C=300 F=100 T=3", "B=128 L=500 C=300 F=100 T=3 table=trained"),
        other_shapes=(
            "B=128 L=500 C=300 F=100 T=3 tokens=distinct",
            "B=61 L=333 C=101 F=77 T=5",
            "B=1 L=50 C=300 F=100 T=3",
        ),
        gpu_rivals={"whole_table": whole_table},
        gpu_shapes=(
            "B=512 L=500 C=300 F=100 T=3 tokens=distinct",
            "B=256 L=500 C=300 F=100 T=3 table=trained tokens=distinct",
            "B=611 L=333 C=101 F=77 T=5 table=trained",
        ),
        gpu_batches=(16, 128, 1024),
        choices={
            "table": Choice("whether the word vectors get a gradient", ("frozen", "trained")),
            "tokens": Choice("whether words repeat as in reviews, or never", ("text", "distinct")),
        },
        describe_choices=describe_choices,
        make_inputs=benchmark_inputs,
    ),
)

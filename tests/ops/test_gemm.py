"""The C++ GEMM of whole tensors gives the exact product, on every route and with every layout.

The values are small whole numbers, whose sums float32 holds exactly in any order.
"""

import itertools

import pytest
import torch

from fastrec.backend import current

ROUTES = ("gemm", "zero_skipping")
# As (M, K, N). Between them they have several blocks of rows, groups of panels, chunks and parts of
# K, both ways to pack B, and odd sizes on every side.
SHAPES = [
    (1, 1, 1),
    (7, 65, 17),
    (650, 97, 131),
    (33, 901, 500),
    (50, 9001, 23),
    (19, 2, 145),
    (230, 866, 20),
]


@pytest.fixture(autouse=True)
def _compiled(backend):
    if not backend.compiled:
        pytest.skip("only C++ has this kernel")


def whole_numbers(*shape, dtype=torch.float32, density=1.0):
    return (torch.randint(-2, 3, shape) * (torch.rand(shape) < density)).to(dtype)


def column_major(x):
    return x.T.contiguous().T


def multiply(route, a, b, bf16_dot=False):
    """Returns the route that ran, and the product in float32."""
    out = torch.full((len(a), b.shape[1]), torch.nan)
    return current.kernels.matmul(route, a, b, bf16_dot, out), out


def skip_unless_pairs_run(backend):
    """Other instruction sets build the dot product from ordinary instructions."""
    try:
        multiply("gemm", torch.ones(1, 1), torch.ones(1, 1), bf16_dot=True)
    except ValueError:
        assert backend.name == "avx512"
        assert not current.kernels.has_bfloat16_products
        pytest.skip("this processor has no bfloat16 dot products")


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("kind", ["float32", "bfloat16", "float16", "bfloat16 pairs"])
def test_every_layout_and_split(backend, threads, route, kind):
    dtype, paired = getattr(torch, kind.split()[0]), kind.endswith("pairs")
    if paired:
        skip_unless_pairs_run(backend)
    counts = itertools.cycle([1, 2, 5])
    for m, k, n in SHAPES:
        a, b = whole_numbers(m, k, dtype=dtype, density=0.5), whole_numbers(k, n, dtype=dtype)
        expected = a.float() @ b.float()
        for pair in itertools.product((a, column_major(a)), (b, column_major(b))):
            threads(next(counts))
            ran, out = multiply(route, *pair, paired)
            assert ran == route
            assert torch.equal(out, expected), (m, k, n)


@pytest.mark.parametrize("route", ROUTES)
def test_every_width_of_a_panel(route):
    a = whole_numbers(13, 70, density=0.5)
    for n in range(1, 150, 3):
        b = whole_numbers(70, n)
        assert torch.equal(multiply(route, a, b)[1], a @ b), n


@pytest.mark.parametrize("k", [40, 9001])
@pytest.mark.parametrize(
    ("densities", "expected"),
    [((1, 1), "gemm"), ((0.1, 1), "zero_skipping"), ((1, 0.1), "zero_skipping")],
)
def test_the_zeros_of_either_operand_are_skipped(densities, expected, k):
    a, b = (
        whole_numbers(*shape, density=density) * 2 + (density == 1)
        for shape, density in zip([(131, k), (k, 300)], densities, strict=True)
    )
    ran, out = multiply("automatic", a, b)
    assert ran == expected
    assert torch.equal(out, a @ b)


@pytest.mark.parametrize("poison", [torch.nan, torch.inf], ids=str)
@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize("rows", [9, 700])
def test_a_zero_times_a_value_that_is_not_finite_is_not_skipped(backend, poison, paired, rows):
    if paired:
        skip_unless_pairs_run(backend)
    for k in (68, 69):  # each half of a pair
        a = whole_numbers(rows, 77, dtype=torch.bfloat16, density=0.2)
        b = whole_numbers(77, 150, dtype=torch.bfloat16)
        b[k, 140] = poison
        out = multiply("zero_skipping", a, b, paired)[1]
        torch.testing.assert_close(out, a.float() @ b.float(), rtol=0, atol=0, equal_nan=True)

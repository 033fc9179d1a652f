"""What is particular to the operations that read an embedding table by ids."""

import weakref
from functools import partial

import pytest
import torch

from fastrec import ops
from fastrec.ops._embedding.fields import layout
from tests.compare import assert_close, assert_matches, error, evaluate, in_float64
from tests.ops.entries import ENTRIES

SIZES, WIDTHS = [3, 4, 5], [1, 3, 1]
LOOKUPS = ["lookup", "lookup_fm", "lookup_ffm"]
LOOKUP_ENTRIES = [entry for entry in ENTRIES if entry.op in LOOKUPS]
SINGLE_ID_ENTRIES = [entry for entry in LOOKUP_ENTRIES if not entry.options["wide"]]
every_op = pytest.mark.parametrize("op", LOOKUPS)


def make(device, batch=9):
    ids = torch.randint(3, (batch, 5))
    ids[:, 1:4] -= 1
    ids[0, 1:4] = -1
    tables = [torch.randn(12, dim).to(device).requires_grad_() for dim in (6, 1)]
    return ids.to(device), *tables


def run(op, ids, table, linear, values=None, **options):
    """Calls an operation so that its result depends on both tables."""
    if op != "lookup":
        return getattr(ops, op)(ids, table, SIZES, values, widths=WIDTHS, linear=linear, **options)
    out = ops.lookup(ids, table, SIZES, values, widths=WIDTHS, **options)
    return out.sum(1) + ops.lookup(ids, linear, SIZES, widths=WIDTHS, **options)[:, 1]


def by_torch(op, ids, table, linear, values, mode):
    """Computes what `run` does from gathered embeddings, with each column as a field."""
    rows, filled = ids.clamp(min=0) + torch.tensor([0, 3, 3, 3, 7]), (ids >= 0).double()
    if mode == "mean":
        filled[:, 1:4] /= filled[:, 1:4].sum(1, keepdim=True).clamp(min=1)
    f = table[rows] * (filled * values)[:, :, None]
    if op == "lookup":
        return f.sum(1) + (linear[rows] * filled[:, :, None])[:, 1:4].sum(1)
    first_order = (linear[rows][:, :, 0] * filled * values).sum(1)
    aware = f.unflatten(2, (3, 2))[:, :, [0, 1, 1, 1, 2]]
    return first_order + (ops.fm(f) if op == "lookup_fm" else ops.ffm(aware))


@every_op
@pytest.mark.parametrize("mode", ["sum", "mean"])
@pytest.mark.parametrize("trained_values", [False, True])
def test_values_scale_each_entry(backend, op, mode, trained_values):
    ids, *tables = make(backend.device)
    values = torch.randn(ids.shape, device=backend.device, requires_grad=trained_values)
    inputs = [ids.int(), *tables, values]
    assert_matches(partial(run, op, mode=mode), partial(by_torch, op, mode=mode), inputs)


def test_ffm_with_values_on_many_fields(backend):
    def plain(ids, table, values):
        f = table[ids + torch.arange(0, 33, 3)] * values[:, :, None]
        return ops.ffm(f.unflatten(2, (11, 5)))

    inputs = [torch.randint(3, (4, 11)), torch.randn(33, 55), torch.randn(4, 11)]
    ids, table, values = (x.to(backend.device) for x in inputs)
    inputs = [ids, table.requires_grad_(), values]
    assert_matches(lambda *x: ops.lookup_ffm(*x[:2], [3] * 11, x[2]), plain, inputs)


@every_op
def test_an_empty_slot_reads_neither_the_table_nor_its_value(backend, op):
    ids, table, linear = make(backend.device, batch=1)
    table.detach()[3:7] = linear.detach()[3:7] = torch.nan
    values = torch.ones(1, 5, device=backend.device).where(ids >= 0, torch.nan)
    _, found = evaluate(partial(run, op), [ids, table, linear, values])
    assert all(x.isfinite().all() for x in found)


@every_op
@pytest.mark.parametrize("compiled", [False, True])
def test_a_sparse_gradient_names_the_touched_rows_alone(backend, op, compiled):
    if compiled and backend.name in ("avx512", "baseline"):
        pytest.skip("compiling does not depend on the instruction set")
    ids, *_ = inputs = make(backend.device)
    ids[ids == 0] = 1
    grad, expected = evaluate(partial(run, op), inputs)
    function = partial(run, op, sparse=True)
    if compiled:
        torch.compiler.reset()
        function = torch.compile(function, fullgraph=True, backend="aot_eager")
    _, found = evaluate(function, inputs, grad)
    assert_close([x.to_dense() for x in found], expected)
    for gradient in found[1:]:
        assert set(gradient._indices()[0].tolist()) == {1, 2, 4, 8, 9}
        assert gradient._nnz() == 5 or compiled or not backend.compiled


@pytest.mark.parametrize("entry", LOOKUP_ENTRIES, ids=str)
def test_a_sparse_gradient_at_awkward_and_large_sizes(entry, backend):
    for sizes in (entry.awkward[0], entry.large[0]) if backend.compiled else (entry.small,):
        inputs = entry.make(sizes, device=backend.device)
        grad, expected = evaluate(entry, inputs)
        _, found = evaluate(partial(entry, sparse=True), inputs, grad)
        assert all(x.is_sparse and x._indices().min() >= 0 for x in found[1:])
        assert_close([x.to_dense() for x in found], expected)


@pytest.mark.parametrize("entry", SINGLE_ID_ENTRIES, ids=str)
@pytest.mark.parametrize("expanded", [False, True])
def test_each_sparse_gradient_has_memory_of_its_own(entry, backend, expanded):
    """`GradScaler` and `DistributedDataParallel` scale gradients in place."""
    ids, *first = entry.make((2, 2, 3, 3), device=backend.device)
    second = entry.make((2, 2, 3, 3), device=backend.device)[1:]
    out = entry(ids, *first, sparse=True) + entry(ids, *second, sparse=True)
    grad = out.new_ones(()).expand_as(out) if expanded else torch.ones_like(out)
    out.backward(grad)
    expected = [x.grad.to_dense() / 2 for x in first + second]
    for table in first + second:
        table.grad._values().div_(2)
    assert_close([x.grad.to_dense() for x in first + second], expected)
    assert (grad == 1).all()


@every_op
def test_a_sparse_gradient_can_be_differentiated_again(op):
    ids, table, linear = make("cpu")

    def penalty(sparse, table):
        out = run(op, ids, table, linear, sparse=sparse).square().sum()
        return torch.autograd.grad(out, table, create_graph=True)[0].to_dense()

    grad, expected = evaluate(partial(penalty, False), [table])
    assert_close(
        [x.to_dense() for x in evaluate(partial(penalty, True), [table], grad)[1]], expected
    )


@every_op
@pytest.mark.parametrize(
    ("column", "bad", "words"),
    [
        (0, 3, "field 0 has 3 ids, got 3"),
        (4, -1, "field 2 has 5 ids, got -1"),
        (2, -2, "field 1 has 4 ids, got -2"),
        (3, 2**40, f"field 1 has 4 ids, got {2**40}"),
    ],
)
def test_an_id_out_of_range_is_named(backend, op, column, bad, words):
    ids, *tables = make(backend.device)
    bad_ids = ids.clone()
    bad_ids[7, column] = bad

    def call():
        run(op, bad_ids, *tables)
        ops.raise_deferred_errors()

    row = "" if backend.name in ("triton", "cuda") else " in row 7"
    with pytest.raises(IndexError, match=f"^{words}{row}$"):
        call()
    assert run(op, ids, *tables).isfinite().all()


@pytest.mark.parametrize("place", [0, 2, 4])
def test_fm_with_one_value_a_million_times_the_others(backend, place):
    ids, *tables = make(backend.device)
    ids[:, 1:4] = torch.arange(3)
    values = torch.rand(ids.shape, device=backend.device) + 1
    values[:, place] *= 1e6
    inputs = [ids, *tables, values]
    grad, found = evaluate(partial(run, "lookup_fm"), inputs)
    expected = in_float64(partial(by_torch, "lookup_fm", mode="sum"), inputs, grad)
    assert_close(found, expected)
    assert all(error(*rows) < 1e-5 for rows in zip(found[1], expected[1], strict=True))


@pytest.mark.parametrize("entry", SINGLE_ID_ENTRIES, ids=str)
def test_bits_do_not_depend_on_the_thread_count(entry, threads):
    inputs = entry.make(entry.large[0])
    inputs[0][::2] = 0
    threads(1)
    grad, first = evaluate(entry, inputs)
    threads(5)
    assert all(map(torch.equal, first, evaluate(entry, inputs, grad)[1]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sizes": [3, 4, 6]}, r"table has shape \[12, 6\]; expected \[13, dim\]"),
        ({"sizes": [12, 0, 0]}, "expected a number of at least 1"),
        ({"widths": [1, 4]}, r"sizes is \[3, 4, 5\] and widths is \[1, 4\]"),
        ({"widths": None}, r"ids has shape \[9, 5\]; expected \[batch, 3\]"),
        ({"values": torch.ones(9, 3)}, r"values has shape \[9, 3\]; expected \[9, 5\]"),
        ({"linear": torch.ones(11, 1)}, r"linear has shape \[11, 1\]; expected \[12, 1\]"),
        ({"mode": "max"}, "mode is 'max'"),
        ({"table": torch.ones(12, 7)}, r"expected \[rows, 3 \* dim\]"),
    ],
)
def test_arguments_that_do_not_fit_together(change, message):
    ids, table, _ = make("cpu")
    with pytest.raises(ValueError, match=message):
        ops.lookup_ffm(**{"ids": ids, "table": table, "sizes": SIZES, "widths": WIDTHS} | change)


def test_ever_new_widths_leave_no_layouts_behind():
    table, kept = torch.ones(3, 1), weakref.ref(layout([3], [2], torch.device("cpu")))
    for width in range(3, 200):
        assert ops.lookup(torch.zeros(1, width).long(), table, [3], widths=[width]) == width
    assert kept() is None


@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_a_linear_models_dense_gradient_is_its_sparse_one(backend, threads, mode):
    """With a long batch the C++ kernel sums the first in place, and sorts for the second."""
    if not backend.compiled:
        pytest.skip("this is for the C++ kernels")
    threads(3)
    ids, _, linear = make("cpu", batch=9001)
    values, grad = torch.randn(ids.shape), torch.randn(9001, 1, 1).expand(-1, 3, 1)
    look_up = partial(ops.lookup, sizes=SIZES, values=values, widths=WIDTHS, mode=mode)
    dense, sparse = (
        evaluate(partial(look_up, sparse=flag), [ids, linear], grad)[1][1] for flag in (False, True)
    )
    assert_close([dense], [sparse.to_dense()])

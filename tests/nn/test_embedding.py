import pytest
import torch

from fastrec.nn import FieldEmbedding


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_each_field_has_rows_of_its_own(dtype, sparse):
    layer = FieldEmbedding([2, 3], 4, sparse=sparse)
    out = layer(torch.tensor([[1, 0], [1, 2]], dtype=dtype))
    assert torch.equal(out, layer.weight[torch.tensor([[1, 2], [1, 4]])])
    out.sum().backward()
    assert layer.weight.grad.is_sparse == sparse
    assert layer.weight.grad.to_dense()[:, 0].tolist() == [0, 2, 1, 0, 1]


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("bad", [3, -1, 2**40])
def test_an_id_out_of_range_is_named(bad, compiled):
    layer = FieldEmbedding([2, 3, 9], 4)
    run = torch.compile(layer, fullgraph=True, backend="aot_eager") if compiled else layer
    with pytest.raises(IndexError, match=f"field 1 has 3 ids, got {bad} in row 2"):
        run(torch.tensor([[0, 0, 0], [1, 2, 8], [0, bad, 0]]))


def test_an_exported_layer_never_reads_another_fields_rows():
    ids = torch.tensor([[0, 0]])
    exported = torch.export.export(FieldEmbedding([2, 3], 4), (ids,)).module()
    with pytest.raises(IndexError):
        exported(ids + 2)


@pytest.mark.parametrize(
    ("ids", "kind", "message"),
    [
        (torch.zeros(1, 2), TypeError, "ids has dtype torch.float32; expected int64"),
        (torch.zeros(2, 1, dtype=torch.int64), ValueError, r"\[2, 1\]; expected \[batch, 2\]"),
        (torch.zeros(1, 2, dtype=torch.int64, device="meta"), ValueError, "is on meta"),
    ],
)
def test_bad_ids_are_named(ids, kind, message):
    with pytest.raises(kind, match=message):
        FieldEmbedding([2, 3], 4)(ids)


def test_the_state_of_other_fields_is_refused():
    with pytest.raises(ValueError, match=r"sizes \(5, 3\); expected \(3, 5\)"):
        FieldEmbedding([3, 5], 4).load_state_dict(FieldEmbedding([5, 3], 4).state_dict())

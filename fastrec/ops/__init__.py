"""The fused operations, as functions with autograd."""

from fastrec.ops._core.deferred_error import raise_deferred_errors
from fastrec.ops.ffm import ffm
from fastrec.ops.fm import fm
from fastrec.ops.fm_dense import fm_dense
from fastrec.ops.ipnn import ipnn
from fastrec.ops.lookup import lookup
from fastrec.ops.lookup_ffm import lookup_ffm
from fastrec.ops.lookup_fm import lookup_fm
from fastrec.ops.opnn import opnn
from fastrec.ops.pair_inner import pair_inner
from fastrec.ops.pair_kernel import pair_kernel
from fastrec.ops.pair_product import pair_product
from fastrec.ops.relu_dropout import relu_dropout
from fastrec.ops.text_cnn import text_cnn

__all__ = [
    "ffm",
    "fm",
    "fm_dense",
    "ipnn",
    "lookup",
    "lookup_ffm",
    "lookup_fm",
    "opnn",
    "pair_inner",
    "pair_kernel",
    "pair_product",
    "raise_deferred_errors",
    "relu_dropout",
    "text_cnn",
]

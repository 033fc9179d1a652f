"""The fused operations, as functions with autograd."""

from fastrec.ops.fm import fm
from fastrec.ops.fm_dense import fm_dense
from fastrec.ops.ipnn import ipnn
from fastrec.ops.opnn import opnn
from fastrec.ops.text_cnn import text_cnn

__all__ = ["fm", "fm_dense", "ipnn", "opnn", "text_cnn"]

"""The operations as `torch.nn` modules, and the layers around them."""

from fastrec.nn.embedding import FieldEmbedding
from fastrec.nn.factorization import FFM, FM, DenseFM
from fastrec.nn.mlp import MLP
from fastrec.nn.pairwise import PairInner, PairKernel, PairLayer
from fastrec.nn.product import InnerProduct, OuterProduct, ProductLayer
from fastrec.nn.text import TextCNN

__all__ = [
    "FFM",
    "FM",
    "MLP",
    "DenseFM",
    "FieldEmbedding",
    "InnerProduct",
    "OuterProduct",
    "PairInner",
    "PairKernel",
    "PairLayer",
    "ProductLayer",
    "TextCNN",
]

"""The operations as `torch.nn` modules, and the layers around them."""

from fastrec.nn.embedding import FieldEmbedding
from fastrec.nn.factorization import FM, DenseFM
from fastrec.nn.product import InnerProduct, OuterProduct, ProductLayer
from fastrec.nn.text import TextCNN

__all__ = [
    "FM",
    "DenseFM",
    "FieldEmbedding",
    "InnerProduct",
    "OuterProduct",
    "ProductLayer",
    "TextCNN",
]

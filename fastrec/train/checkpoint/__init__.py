"""Reading and writing a saved model's folder, as docs/format.md describes it."""

from fastrec.train.checkpoint.manifest import MANIFEST, ModelError
from fastrec.train.checkpoint.reader import Saved, read
from fastrec.train.checkpoint.writer import Writer

__all__ = ["MANIFEST", "ModelError", "Saved", "Writer", "read"]

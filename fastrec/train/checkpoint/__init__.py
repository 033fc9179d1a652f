"""Reading and writing a saved model's folder, as docs/format.md describes it.

manifest, reader, writer, migration   the folder's format
lock, ownership, output               which files may be replaced, and by whom
state, checkpointer, history          what a training run saves, and when
"""

from fastrec.train.checkpoint.manifest import MANIFEST, VERSION, ModelError
from fastrec.train.checkpoint.reader import Checkpoint, read
from fastrec.train.checkpoint.writer import Writer

__all__ = ["MANIFEST", "VERSION", "Checkpoint", "ModelError", "Writer", "read"]

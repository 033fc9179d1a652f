"""What the Triton kernels share. Each operation's own kernels are in `fastrec/ops/<name>/gpu*.py`.

    tiles.py           block sizes, and masked loads and stores of tiles
    strides.py         the copies that give a kernel the strides it expects
    dot.py             products of tiles on the tensor cores, with float32 as bf16x6
    split_k.py         split-K partials and their reduction, in place of atomics
    gemm.py            the GEMMs of the operations that pack their terms
    chunks.py          chunks of the batch, which bound the memory of a packed matrix
    pairs.py           the index of a pair of fields in a packed triangle
    gram.py            each row's Gram matrix as a packed triangle, and its gradient
    embedding.py       the reading of ids and embedding tables
    range_check.py     the check that values lie in a range, whose error the host raises later
    launcher.py        `launch`, which starts a kernel

Names in capitals are compile-time constants, and `BLOCK_X` is a tile's size along the axis X. A
model's sizes are constants, as are most strides. The batch size is an argument that is not
specialised on, so a new batch compiles nothing. Grids have one axis, which a kernel splits into
tile coordinates. A pointer that is None at compile time removes the code that uses it.

The letters are those of the formulas: B rows (index b), N fields (i and j), embeddings of size M
(m), D units (d), P pairs (p), and E columns of ids (e).
"""

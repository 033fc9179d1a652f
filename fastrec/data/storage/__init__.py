"""Encoded rows on disk: the encode stage appends to them, and `rows.iter_buffers` reads them back.

- `padded`: a matrix of ids with one fixed width for each field. This is the usual layout.
- `ragged`: CSR offsets and entries, for lists of very different lengths.
- `chunks`: which parts of the file to read for a set of rows, in either layout.
"""

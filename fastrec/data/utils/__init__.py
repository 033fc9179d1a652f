"""Helpers that know nothing of datasets or models.

- `arrays`: index arithmetic on NumPy arrays, checksums, and strings as CSR buffers.
- `strings`: vectorised tests and replacements on Arrow strings.
- `spill`: a temporary file for arrays that should not stay in memory.
- `threads`: a parallel map and a prefetcher.
- `transfer`: copies to a GPU that do not wait for it.
"""

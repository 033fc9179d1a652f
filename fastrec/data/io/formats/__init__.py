"""One reader for each format. None of them imports another.

- `delimited`: CSV, TSV and the like, and Criteo's log.
- `json_records`: JSON Lines, and a JSON array of objects.
- `parquet`: Parquet files.
- `libfm`: libFM and libFFM files, and SciPy's sparse matrices.
- `frames`: frames, dictionaries of columns, records and arrays in memory.
- `word_vectors`: word2vec and GloVe files, which give vectors and not a dataset.
"""

"""Reads any supported file, frame or array into a `Dataset`: columns of text cells, kept on disk.

The entry point is `dataset.read_dataset(data, request)`. The data passes through, in order:

1. `source` detects each file's format and hands it to a reader. `files` finds and decompresses
   the files for it, and `text` decodes them.
2. `formats` has one reader for each format. A reader yields `Block`s of `Cells`. If its values
   are typed, `typed` converts them to text.
3. `dataset` spills the blocks to disk, and serves them column by column.

`request` is what the caller asks for, `columns` tracks which columns that selects, and `cells`
defines the blocks. No cell is interpreted here; that is the job of `fastrec.data.parsing`.
"""

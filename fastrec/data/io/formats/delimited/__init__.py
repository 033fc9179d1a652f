"""Reads CSV, TSV and other delimited text. `reader.DelimitedReader` runs these steps:

1. `header` finds the separator, the column names and the first row. `criteo` recognises
   Criteo's log, which has no header.
2. `parser` splits chunks of the file into columns with Arrow, and checks their quoting.
3. `reader` drops blank lines and repeated headers, and dictionary-encodes the selected columns.
"""

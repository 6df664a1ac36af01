"""The reader of users' data files. Its entry points are in `reader`.

A file passes through four steps:

1. Container: `sources` opens a file, a directory, an archive or standard input, and decodes text.
2. Format: a module in `formats` parses it into rows of cells, or into records.
3. Columns: `columns` finds the text, label, id, body and publisher.
4. Label cells: `labels` parses each cell, and `label_resolution` what depends on the whole file.

To add an input format, see `formats/__init__.py`.
"""

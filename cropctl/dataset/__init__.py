"""The stored format: receipts, the order of writes, `verify`, and a writer for each output format."""

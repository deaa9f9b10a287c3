"""A run: which shards are still good, which to write, where to write them, and the report."""

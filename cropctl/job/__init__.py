"""A whole run: pipeline file, inventory, shard tasks, receipts, manifest."""

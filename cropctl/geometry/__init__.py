"""Index arithmetic. Nothing here reads a pixel."""

"""The index arithmetic of crops, pads, tiles and resizes. Nothing here reads a pixel."""

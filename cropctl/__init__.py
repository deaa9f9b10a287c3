"""Crop, pad, tile and resize image datasets, and put tiles back together."""

__version__ = "0.1.0"

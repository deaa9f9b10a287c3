"""Where pickles of format version 1's release look for `Dataset`."""

from cropctl.api.dataset import Dataset

__all__ = ["Dataset"]

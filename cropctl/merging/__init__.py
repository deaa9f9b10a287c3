# STUB
from cropctl.labels.merge import merge_tiles as merge

__all__ = ["merge"]

# STUB
from cropctl.images.tiff.writer import write_stack as write_stack
